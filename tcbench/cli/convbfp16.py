"""`tcbench convbfp16`: op_driver's command line, in bf16."""

from collections.abc import Sequence

from tcbench.cli import conv


def main(arguments: Sequence[str]) -> int:
    return conv.main(arguments, command="convbfp16")
