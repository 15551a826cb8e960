"""The command names. Each is a module of `tcbench.cli` with a `main(arguments)` function."""

COMMANDS = ("run", "info", "compare", "report", "dnnmark", "conv", "convfp16", "convbfp16")
