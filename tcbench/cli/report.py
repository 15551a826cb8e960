"""`tcbench report RESULTS...`: one page of charts."""

import os
import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from tcbench.cli.parser import Parser
from tcbench.common.errors import UsageError
from tcbench.core.filters import compile_filter
from tcbench.families.registry import PRECISION_TAGS
from tcbench.reporting.append_file import AppendFile
from tcbench.reporting.output_paths import is_stream, reserve_output_paths
from tcbench.reporting.report.points import label_runs, list_points
from tcbench.reporting.result_files import read_run


def main(arguments: Sequence[str]) -> int:
    flags = _build_parser().parse(arguments)
    matches = compile_filter(flags.filter)
    if flags.out.suffix == ".json" or os.path.realpath(flags.out) in map(os.path.realpath, flags.results):
        raise UsageError(
            f"--out must be the HTML page to write, but {flags.out} is the name of a result file"
        )
    runs = label_runs([read_run(path) for path in flags.results])
    if not (points := list_points(runs, matches)):
        raise UsageError(f"no case matches {flags.filter!r}" if flags.filter else "every case was skipped")

    # Deferred, because matplotlib is slow to import.
    from tcbench.reporting.report.chart import MAX_RUNS
    from tcbench.reporting.report.charts import build_charts
    from tcbench.reporting.report.page import render_page

    if len(runs) > MAX_RUNS:
        raise UsageError(
            f"a report overlays at most {MAX_RUNS} runs; pass the shards of one run as a directory"
        )
    charts, notes = build_charts(points, runs, PRECISION_TAGS)
    notes += [note for run in runs.values() for note in run.notes]
    inputs = [Path(path) for path in flags.results]
    _write_file(flags.out, render_page(runs, points, charts, notes).encode(), inputs)
    if flags.charts:
        stems: set[str] = set()
        for chart in charts:
            stem = re.sub(r"[^a-z0-9]+", "-", chart.title.split(": ")[0].lower()).strip("-")
            stem += f"-{len(stems)}" if stem in stems else ""
            stems.add(stem)
            _write_file(
                flags.charts / f"{stem}.{flags.chart_format}", chart.render(flags.chart_format), inputs
            )
    return 0


def _build_parser() -> Parser:
    parser = Parser(
        "tcbench report",
        usage="tcbench report RESULTS... [options]",
        description="Writes one HTML page, with charts and a sortable table, that needs no network.",
    )
    add = parser.add_argument
    add("results", nargs="+", metavar="RESULTS", help="a run: a JSON file, or a directory of shards")
    add("--out", type=Path, default=Path("report.html"), metavar="FILE.html", help="(default: report.html)")
    add("--filter", default="", metavar="REGEX", help="only the cases whose names match")
    add("--charts", type=Path, metavar="DIRECTORY", help="also write each chart to a file in this directory")
    add("--chart-format", choices=["png", "svg"], default="png", help="of those files (default: png)")
    return parser


def _write_file(path: Path, content: bytes, inputs: Sequence[Path]) -> None:
    path = path.absolute() if str(path) == "-" else path  # a file name, not standard output
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with reserve_output_paths([path], inputs):
            if is_stream(path):
                path.write_bytes(content)
            elif not path.exists() or path.read_bytes() != content:
                with closing(AppendFile(path, b"", b"")) as file:
                    file.append(content)
                for backup in file.backups:
                    print(f"Backup of the earlier file: {backup}")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    print(f"Wrote {path}")
