"""The outputs that the flags select: result files, the run to resume, and the console."""

import argparse
import secrets
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TextIO

from tcbench.common.errors import UsageError
from tcbench.core.implementation import Case
from tcbench.core.settings import Settings
from tcbench.reporting.format import Format, supports_color
from tcbench.reporting.formats import SUFFIXES, create_google_format, infer_format_name
from tcbench.reporting.json_format import JsonFormat
from tcbench.reporting.outputs import FileOutput
from tcbench.reporting.resume import ResumedRun
from tcbench.reporting.rows import RowBuilder
from tcbench.reporting.table_format import TableFormat

RUNS_DIRECTORY = Path("results/runs")


def _get_result_path_and_format(flags: argparse.Namespace) -> tuple[Path | None, str]:
    """The path is None if no flag specifies one."""
    if flags.out is not None:
        return Path(flags.out), flags.out_format or infer_format_name(Path(flags.out))
    return Path(flags.benchmark_out) if flags.benchmark_out else None, flags.out_format or "json"


def list_output_paths(flags: argparse.Namespace) -> list[Path]:
    """Returns the path of the result file, followed by that of the pyperf file if there is one."""
    path, format_name = _get_result_path_and_format(flags)
    if flags.resume and (path is None or str(path) == "-" or format_name != "json"):
        raise UsageError("--resume requires --out with a JSON file")
    if flags.resume and flags.pyperf_out is not None:
        raise UsageError("--resume cannot be combined with --pyperf-out")
    pyperf_paths = [] if flags.pyperf_out is None else [Path(flags.pyperf_out)]
    return [path or _create_run_path(SUFFIXES[format_name]), *pyperf_paths]


def load_resumed_run(path: Path, cases: Sequence[Case]) -> ResumedRun | None:
    """Returns None if `path` does not exist, so that a first attempt can pass --resume too."""
    from tcbench.cli.user_files import get_loaded_path  # deferred to reduce startup time

    if not path.exists():
        return None
    if not path.is_file():
        raise UsageError(f"cannot resume {path}: it is not a regular file")
    loaded_paths = {case.name: file for case in cases if (file := get_loaded_path(case.implementation))}
    return ResumedRun(path, cases, loaded_paths)


def create_file_outputs(
    cases: Sequence[Case],
    settings: Settings,
    flags: argparse.Namespace,
    resumed_run: ResumedRun | None,
    paths: Sequence[Path],
) -> list[FileOutput]:
    from tcbench.reporting.pyperf_format import PyperfFormat

    _, format_name = _get_result_path_and_format(flags)
    row_maker = _create_row_maker(settings, flags, flags.report_aggregates_only)
    format = (
        JsonFormat(row_maker, resumed_run.rows)
        if resumed_run
        else create_google_format(format_name, row_maker, cases, flags.tabular)
    )
    pyperf_files = [FileOutput(path, PyperfFormat()) for path in paths[1:]]
    return [FileOutput(paths[0], format, is_continuation=resumed_run is not None), *pyperf_files]


def _create_run_path(suffix: str) -> Path:
    try:
        RUNS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot create {RUNS_DIRECTORY}: {error.strerror}; pass a file as --out") from None
    # The random suffix distinguishes runs that start in the same second.
    return RUNS_DIRECTORY / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}{suffix}"


def create_console_format(
    cases: Sequence[Case], settings: Settings, flags: argparse.Namespace, console: TextIO
) -> Format:
    color = supports_color(console) if flags.color is None else bool(flags.color)
    if flags.format in (None, "table"):
        return TableFormat(cases, flags.time_unit, color)
    row_maker = _create_row_maker(
        settings, flags, flags.report_aggregates_only or flags.display_aggregates_only
    )
    return create_google_format(flags.format, row_maker, cases, flags.tabular, color)


def _create_row_maker(
    settings: Settings, flags: argparse.Namespace, aggregates_only: bool | None
) -> RowBuilder:
    return RowBuilder(settings.repetitions, flags.time_unit or "us", bool(aggregates_only))
