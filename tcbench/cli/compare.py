"""`tcbench compare OLD NEW`: the regression gate."""

import argparse
import math
import sys
from collections.abc import Sequence
from contextlib import suppress

from tcbench.cli.parser import Parser
from tcbench.core.filters import compile_filter
from tcbench.reporting.comparison import Gate, compare_runs
from tcbench.reporting.comparison_formats import format_json, format_markdown, format_table
from tcbench.reporting.format import supports_color
from tcbench.reporting.result_files import read_run


def main(arguments: Sequence[str]) -> int:
    flags = _build_parser().parse(arguments)
    matches = compile_filter(flags.filter) if flags.filter else bool
    gate = Gate(flags.threshold, flags.noise, flags.on, flags.across)
    comparison = compare_runs(read_run(flags.old), read_run(flags.new), gate, matches)
    if flags.format == "table":
        sys.stdout.write(format_table(comparison, supports_color(sys.stdout)))
    else:
        sys.stdout.write(format_json(comparison) if flags.format == "json" else format_markdown(comparison))
    return 0 if comparison.passed else 1


def _build_parser() -> Parser:
    parser = Parser(
        "tcbench compare",
        usage="tcbench compare OLD NEW [options]",
        description="Reports the cases that are slower by more than both the threshold and the noise.",
        epilog="Exit status: 0 passed; 1 a slowdown, an error, or a missing case or shard; 2 invalid input.",
    )
    add, default = parser.add_argument, Gate()
    add("old", metavar="OLD", help="a Google Benchmark or NVBench result file, or a directory of them")
    add("new", metavar="NEW", help="the same, after the change")
    add("--filter", metavar="REGEX", help="only the cases whose names match, in both")
    for name, description in {
        "threshold": "the minimum relative change to report",
        "noise": "the expected relative variation between runs",
    }.items():
        value = getattr(default, name)
        help = f"{description} (default: {value * 100:g}%%)"
        add(f"--{name}", type=_parse_percentage, default=value, metavar="N%", help=help)
    add("--on", choices=["time", "speedup"], default=default.on, help="the metric to compare (default: time)")
    add("--across", action="store_true", help="allow different GPUs, timers, modes or CPU thread counts")
    add("--format", choices=["table", "markdown", "json"], default="table", help="(default: table)")
    return parser


def _parse_percentage(text: str) -> float:
    with suppress(ValueError):
        value = float(text.removesuffix("%"))
        # A bare 0.05 may mean 5% or 0.05%.
        if 0 <= value < math.inf and (text.endswith("%") or not 0 < value < 1):
            return value / 100
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 5% or 0.5%")
