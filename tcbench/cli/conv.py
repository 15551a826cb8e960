"""`tcbench conv`: op_driver's command line and its `stats:` lines."""

import os
from collections.abc import Iterator, Sequence

from tcbench.catalog import Selection, select_cases
from tcbench.cli.op_driver_flags import add_op_driver_flags, build_convolutions
from tcbench.cli.parser import Parser
from tcbench.cli.running import add_run_flags, list_or_run, parse_run_flags
from tcbench.common.log import create_logger
from tcbench.core.result import Result
from tcbench.families.convolution.op_driver import PRECISIONS
from tcbench.families.convolution.problem import Convolution

# op_driver's default algorithms are implicit_precomp_gemm forward and algo_1 backward.
_DEFAULT_FILTER = "^CONV/(tcbench|cudnn_best|cudnn|cudnn_implicit_precomp_gemm|cudnn_algo_1|numpy)/"
_STATS_HEADER = "stats: name, n, c, ho, wo, x, y, k, flopCnt, bytesRead, bytesWritten, GFLOPs, GB/s, timeMs"
_STATS_NAMES = {"forward": "fwd", "data_gradient": "bwdd", "weight_gradient": "bwdw"}


def main(arguments: Sequence[str], command: str = "conv") -> int:
    precision = PRECISIONS[command]
    flags = parse_run_flags(_build_parser(command, precision), arguments)
    problems = build_convolutions(flags, precision)
    cases = select_cases(Selection(filter=flags.filter or _DEFAULT_FILTER, problems=problems))
    flags.iterations = flags.iter
    if flags.verify == "0" and not flags.list:
        create_logger("warning").warning("-V 0 has no effect: every result is verified before it is timed")
    return list_or_run(cases, flags, _format_stats if flags.time == "1" else None)


def _build_parser(command: str, precision: str) -> Parser:
    parser = Parser(
        f"tcbench {command}",
        usage=f"tcbench {command} [op_driver's flags] [options]",
        description=f"Verifies and times one {precision} convolution and its gradients.",
        epilog="op_driver's other flags are accepted only if they cannot change the result.",
    )
    add_op_driver_flags(parser)
    add = parser.add_argument_group("case selection").add_argument
    add("--flipped", action="store_true", help="flip the filter, for a true convolution")
    add("--filter", metavar="REGEX", help="the cases whose names match, instead of the default ones; or all")
    add_run_flags(parser)
    parser.set_defaults(device=os.environ.get("DEVICE_ID") or None)
    return parser


def _format_stats(results: Sequence[Result]) -> Iterator[str]:
    """Reports, for each direction, the baseline's result, or the fastest result if the baseline has none."""
    for problem in dict.fromkeys(result.case.problem for result in results):
        assert isinstance(problem, Convolution)
        verified = [each for each in results if each.case.problem == problem and each.status == "ok"]
        baseline = [each for each in verified if each.case.implementation.name == problem.baseline]
        if verified:
            yield from _format_stats_lines(problem, min(baseline or verified, key=lambda each: each.seconds))


def _format_stats_lines(problem: Convolution, result: Result) -> Iterator[str]:
    milliseconds, counters = result.seconds * 1e3, result.counters
    implementation = f"{result.case.implementation.name} ({result.label})".removesuffix(" ()")
    verification = f"verified with error {result.error:.1e}"
    yield f"{problem.direction}: {implementation}, {milliseconds:.6f} ms, {verification}"
    written_bytes = problem.operands[problem.output_name].size * problem.data_type.size
    # op_driver counts each operand in full, once.
    total_bytes = sum(operand.size for operand in problem.operands.values()) * problem.data_type.size
    cells = (
        f"{_STATS_NAMES[problem.direction]}-conv{problem.r}x{problem.s}",
        *(problem.n, problem.c, problem.p, problem.q, problem.s, problem.r, problem.k),
        *(problem.flops, total_bytes - written_bytes, written_bytes),
        *(
            f"{counters['FLOPS'] / 1e9:.0f}",
            f"{total_bytes / result.seconds / 1e9:.0f}",
            f"{milliseconds:.6f}",
        ),
    )
    yield _STATS_HEADER
    yield f"stats: {', '.join(map(str, cells))}"
