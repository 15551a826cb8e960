"""Renders page.html. The table's rows are embedded as JSON, which table.js displays incrementally."""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template

from tcbench.reporting.format import collapse_lines
from tcbench.reporting.report.chart import Chart
from tcbench.reporting.report.points import Point
from tcbench.reporting.result_files import Run

_TEMPLATE_DIRECTORY = Path(__file__).parent
_CONTEXT_COLUMNS = {
    "gpu": "GPU",
    "date": "Date",
    "driver": "Driver",
    "timer": "Timer",
    "cache_mode": "L2",
    "power_mode": "Clocks",
    "tcbench_version": "tcbench",
}
_COUNTER_COLUMNS = {
    "TFLOP/s": ("FLOPS", 1e-12),
    "GB/s": ("bytes_per_second", 1e-9),
    "Speed-up": ("speedup", 1),
    "Roofline %": ("roofline", 100),
    "Error": ("error", 1),
}


def render_page(
    runs: Mapping[str, Run], points: Sequence[Point], charts: Sequence[Chart], notes: Sequence[str]
) -> str:
    table = {
        "columns": ["Case", "Run", "Time µs", *_COUNTER_COLUMNS, "Label"],
        "rows": list(map(_build_table_row, points)),
    }
    return Template((_TEMPLATE_DIRECTORY / "page.html").read_text("utf-8")).substitute(
        runs=_render_runs_table(runs),
        notes="".join(f"<p class=note>{_escape_text(note)}</p>" for note in notes),
        charts="\n".join(map(_render_image, charts)),
        table=json.dumps(table).replace("<", r"\u003c"),  # so that no name can close the script element
        script=(_TEMPLATE_DIRECTORY / "table.js").read_text("utf-8"),
    )


def _render_runs_table(runs: Mapping[str, Run]) -> str:
    header = ["Run", *_CONTEXT_COLUMNS.values(), "Measured", "Failed", "Skipped"]
    lines = ["".join(f"<th>{name}</th>" for name in header)]
    for label, run in runs.items():
        failure_count = sum(bool(case.failure) for case in run.cases.values())
        context_values = (run.context.get(key, "") for key in _CONTEXT_COLUMNS)
        cells = [label, *context_values, len(run.cases) - failure_count, failure_count, len(run.skipped)]
        lines.append("".join(f"<td>{_escape_text(cell)}</td>" for cell in cells))
    return "\n".join(f"<tr>{line}</tr>" for line in lines)


def _render_image(chart: Chart) -> str:
    """Uses an img element, so that the SVG ids and styles of different charts do not collide."""
    content = b64encode(chart.render("svg")).decode()
    return f'<img alt="{_escape_text(chart.title)}" src="data:image/svg+xml;base64,{content}">'


def _build_table_row(point: Point) -> list[str | float | None]:
    case, counters = point.case, point.case.counters
    measurements = [
        None if case.failure else case.seconds * 1e6,
        *(counters[name] * scale if name in counters else None for name, scale in _COUNTER_COLUMNS.values()),
    ]
    rounded = [value and float(f"{value:.5g}") for value in measurements]
    label = f"FAILED: {case.failure}" if case.failure else case.label
    return [case.name.removesuffix("/manual_time"), point.run, *rounded, label]


def _escape_text(value: object) -> str:
    return escape(collapse_lines(str(value)))
