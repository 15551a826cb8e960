"""Code shared by the commands that measure: their flags, the run and its exit status."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tcbench.cli.destinations import (
    RUNS_DIRECTORY,
    create_console_format,
    create_file_outputs,
    list_output_paths,
    load_resumed_run,
)
from tcbench.cli.flags import add_machine_flags, add_measurement_flags, build_settings
from tcbench.cli.google_flags import add_google_flags, read_environment_flags
from tcbench.cli.parser import Parser
from tcbench.common.errors import UsageError
from tcbench.core.implementation import Case
from tcbench.core.result import Result
from tcbench.core.settings import Settings
from tcbench.reporting.context import Context
from tcbench.reporting.output_paths import reserve_output_paths
from tcbench.reporting.outputs import Output, ResultCallback, StreamOutput
from tcbench.reporting.summary import Summary
from tcbench.reporting.table_format import TableFormat

type ReportFormatter = Callable[[Sequence[Result]], Iterable[str]]


def add_run_flags(parser: Parser, can_resume: bool = False) -> None:
    """A command that prints a report needs every result, so it must leave `can_resume` false."""
    parser.set_defaults(resume=False, shard=None, load=None)
    add = parser.add_argument_group("output").add_argument
    add("--list", action="store_true", help="print the cases' names and run nothing")
    add(
        "--out",
        metavar="FILE",
        help=f"JSON, or CSV if it ends in .csv (default: a new file in {RUNS_DIRECTORY})",
    )
    if can_resume:
        add(
            "--resume", action="store_true", help="keep the results in --out, and measure the remaining cases"
        )
    add("--pyperf-out", metavar="FILE", help="also write the samples as pyperf's JSON")
    add_measurement_flags(parser)
    add_machine_flags(parser)
    add_google_flags(parser)


def parse_run_flags(parser: Parser, arguments: Sequence[str]) -> argparse.Namespace:
    return parser.parse([*read_environment_flags(), *arguments])


def list_or_run(
    cases: Sequence[Case],
    flags: argparse.Namespace,
    format_report: ReportFormatter | None = None,
    inputs: Sequence[Path] = (),
) -> int:
    """Returns the exit status. Duplicate cases run once.

    `format_report` receives every result of a complete run, including failed and skipped ones, and its lines
    are printed after the table. `inputs` are files that no output may overwrite.
    """
    settings, cases_by_name = build_settings(flags), {case.name: case for case in cases}
    if flags.list:
        sys.stdout.writelines(f"{name}\n" for name in cases_by_name)
        return 0
    paths = list_output_paths(flags)
    with reserve_output_paths(paths, inputs):
        return _measure_and_report(list(cases_by_name.values()), settings, flags, format_report, paths)


def _measure_and_report(
    cases: Sequence[Case],
    settings: Settings,
    flags: argparse.Namespace,
    format_report: ReportFormatter | None,
    paths: Sequence[Path],
) -> int:
    # Deferred so that --help and --list are fast.
    from tcbench.reporting.progress import ProgressOutput
    from tcbench.runs import run_cases

    resumed_run = load_resumed_run(paths[0], cases) if flags.resume else None
    kept_count = sum(case.name in resumed_run.rows for case in cases) if resumed_run else 0
    if resumed_run:
        cases = resumed_run.pending
    file_outputs = create_file_outputs(cases, settings, flags, resumed_run, paths)
    # If a result file is written to standard output, the console output goes to standard error.
    console = sys.stderr if any(file.is_stdout for file in file_outputs) else sys.stdout
    console_format = create_console_format(cases, settings, flags, console)
    message_stream = console if isinstance(console_format, TableFormat) else sys.stderr
    summary = Summary(message_stream, file_outputs, kept_count)
    report_outputs = [_ReportOutput(format_report, message_stream)] if format_report else []
    extra_context = (flags.context or {}) | ({"dry_run": "true"} if flags.dry_run else {})
    extra_context |= {"shard": str(flags.shard)} if flags.shard else {}
    console_output = ProgressOutput(StreamOutput(console, console_format), cases)
    loaded_paths = [path.resolve() for path in flags.load or ()]
    outputs: list[Output] = [summary, *file_outputs, *report_outputs, console_output]
    run_cases(cases, settings, outputs, extra_context, resumed_run, loaded_paths)
    if summary.status_counts["error"]:
        return 1
    if not summary.status_counts["ok"] and not kept_count:
        raise UsageError("nothing to run: every matching case was skipped")
    return 0


class _ReportOutput:
    def __init__(self, format_report: ReportFormatter, stream: TextIO) -> None:
        self._format_report, self._stream = format_report, stream

    @contextmanager
    def open(self, context: Context) -> Iterator[ResultCallback]:
        results: list[Result] = []
        yield results.append
        if lines := list(self._format_report(results)):
            print("", *lines, sep="\n", file=self._stream, flush=True)
