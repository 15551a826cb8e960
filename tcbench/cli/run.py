"""`tcbench`: runs or lists cases."""

from collections.abc import Sequence

from tcbench.catalog import add_baseline_cases, select_cases
from tcbench.cli.flags import add_selection_flags, build_selection
from tcbench.cli.parser import Parser
from tcbench.cli.running import add_run_flags, list_or_run, parse_run_flags
from tcbench.common.errors import Unsupported, UsageError
from tcbench.core.implementation import Case
from tcbench.vendor import cudnn
from tcbench.version import __version__

_USAGE = """tcbench [options]
       tcbench dnnmark FILE... [options]
       tcbench info [options]
       tcbench compare OLD NEW [options]
       tcbench report RESULTS... [options]
       tcbench conv|convfp16|convbfp16 [op_driver's flags] [options]"""


def main(arguments: Sequence[str]) -> int:
    flags = parse_run_flags(_build_parser(), arguments)
    cases = select_cases(build_selection(flags))
    if not flags.list and "correctness" in (flags.suite or ()):
        _require_cudnn(cases)
    if flags.shard:
        cases = flags.shard.select_cases(cases)
    if not flags.list and not flags.no_baseline:
        cases = add_baseline_cases(cases)
    return list_or_run(cases, flags, inputs=[*(flags.shapes or ()), *(flags.load or ())])


def _require_cudnn(cases: Sequence[Case]) -> None:
    """The correctness suite verifies cuDNN, so it must not pass with its cuDNN cases skipped."""
    if any(case.implementation.name.startswith("cudnn") for case in cases):
        try:
            cudnn.load_library()
        except Unsupported as reason:
            raise UsageError(
                f"--suite correctness requires the cudnn extra, tcbench[cudnn]. {reason}"
            ) from None


def _build_parser() -> Parser:
    parser = Parser(
        "tcbench",
        usage=_USAGE,
        description="Verifies and times matrix kernels against vendor baselines. Try: tcbench --filter HGEMM",
        epilog="Exit status: 0 success; 1 an incorrect output, a crashed case or an unusable GPU; "
        "2 invalid usage or input, or nothing to run.",
    )
    parser.add_argument("--version", action="version", version=f"tcbench {__version__}")
    add_selection_flags(parser)
    add_run_flags(parser, can_resume=True)
    return parser
