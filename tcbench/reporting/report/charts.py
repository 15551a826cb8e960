"""Selects and builds a report's charts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tcbench.reporting.report.chart import Chart, assign_colors, suppress_matplotlib_warnings
from tcbench.reporting.report.family_charts import build_family_charts
from tcbench.reporting.report.overview_charts import build_overview_charts
from tcbench.reporting.report.points import Point
from tcbench.reporting.result_files import Run

MAX_FAMILIES = 48


@suppress_matplotlib_warnings()
def build_charts(
    points: Sequence[Point], runs: Mapping[str, Run], precision_tags: Mapping[str, Sequence[str]]
) -> tuple[list[Chart], list[str]]:
    """Returns the charts, and notes on the data that they omit.

    `precision_tags` maps each family in the chart of error against speed to the tags of its precisions.
    """
    measured = [point for point in points if not point.case.failure]
    by_family = defaultdict(list)
    for point in measured:
        by_family[point.family].append(point)
    families = list(by_family.values())[:MAX_FAMILIES]
    charts = list(
        build_overview_charts([point for family in families for point in family], runs, precision_tags)
    )
    notes = []
    if len(by_family) > MAX_FAMILIES:
        notes.append(f"The charts show {MAX_FAMILIES} of {len(by_family)} families; select with --filter")
    for family in families:
        names = list(dict.fromkeys(point.implementation for point in family))
        # tcbench and the baseline come first, so they have the same two colours in every chart.
        colors = assign_colors(
            sorted(names, key=lambda name: (name != "tcbench", not name.endswith("_best")))
        )
        charts += build_family_charts(family, list(runs), colors)
        if len(colors) < len(names):
            shown = f"{len(colors)} of {len(names)} implementations"
            notes.append(f"The charts of {family[0].family} show {shown}; select with --filter")
    return charts, notes
