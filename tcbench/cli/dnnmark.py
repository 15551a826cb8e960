"""`tcbench dnnmark`: runs DNNMark's configs."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tcbench.cli.flags import build_settings
from tcbench.cli.layer_times import TimedStep, format_layer_times
from tcbench.cli.parser import Parser, make_argument_type
from tcbench.cli.running import add_run_flags, list_or_run, parse_run_flags
from tcbench.common.errors import UsageError
from tcbench.common.sizes import ceil_div
from tcbench.core.result import Result
from tcbench.cuda.driver import NoGpu, start_driver
from tcbench.families.gemm.shapes import parse_size
from tcbench.families.layers.dnnmark.network import Network, read_network
from tcbench.families.layers.problem import DIRECTIONS
from tcbench.reporting.format import collapse_lines


def main(arguments: Sequence[str]) -> int:
    flags = parse_run_flags(_build_parser(), arguments)
    paths: list[Path] = [*flags.files, *filter(None, [flags.config])]
    if not paths:
        raise UsageError("a config file is required: tcbench dnnmark FILE, or -config FILE")
    if flags.pass_count > 1 and not flags.duration_settings:
        flags.duration_settings = {
            "iterations": ceil_div(flags.pass_count, build_settings(flags).repetitions)
        }
    networks = {path: read_network(path) for path in paths}
    for path, network in networks.items():
        for warning in network.warnings:
            print(f"tcbench: warning: {path}: {warning}", file=sys.stderr)
    on_cpu = _should_run_on_cpu(flags)
    steps = {path: _list_timed_steps(network, flags.direction, on_cpu) for path, network in networks.items()}

    def format_report(results: Sequence[Result]) -> Iterator[str]:
        for index, (path, network_steps) in enumerate(steps.items()):
            yield "\n" * bool(index) + collapse_lines(str(path))
            yield from format_layer_times(
                network_steps, results, flags.pass_count, show_case_names=bool(flags.debuginfo)
            )

    cases = [step.case for network_steps in steps.values() for step in network_steps]
    return list_or_run(cases, flags, format_report, inputs=paths)


def _list_timed_steps(network: Network, direction: str, on_cpu: bool) -> list[TimedStep]:
    return [
        TimedStep(layer.index, layer.name, layer.shape, step.label, step.direction, step.create_case(on_cpu))
        for layer, step in network.schedule_steps([direction] if direction in DIRECTIONS else DIRECTIONS)
    ]


def _should_run_on_cpu(flags: argparse.Namespace) -> bool:
    if flags.cpu or flags.list or flags.require_gpu:
        return bool(flags.cpu)
    try:
        start_driver()
    except NoGpu:
        return True
    return False


def _build_parser() -> Parser:
    parser = Parser(
        "tcbench dnnmark",
        usage="tcbench dnnmark FILE... [options]",
        description="Verifies and times each step of a DNNMark config, and sums the times.",
    )
    add = parser.add_argument_group("case selection").add_argument
    add(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help=".dnnmark configs; each gets its own total",
    )
    add("--direction", type=str.lower, choices=[*DIRECTIONS, "both"], help="(default: both)")
    add("--cpu", action="store_true", help="run the CPU implementations (the default without a GPU)")
    add = parser.add_argument_group("DNNMark's flags").add_argument
    add("-config", "--config", type=Path, metavar="FILE", help="an alternative to FILE")
    add(
        *("-iterations", "--iterations"),
        dest="pass_count",
        type=make_argument_type(parse_size),
        default=1,
        metavar="N",
        help="time each step at least N times, and report the total of N passes (default: 1)",
    )
    add("-debuginfo", "--debuginfo", type=int, metavar="0|1", help="1 prints each step's case and algorithm")
    add("-warmup", "--warmup", type=int, metavar="N", help="ignored: every step is warmed up")
    add_run_flags(parser)
    return parser
