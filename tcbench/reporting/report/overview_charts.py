"""The charts that cover all families: the roofline, and error against speed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from tcbench.reporting.context import PEAK_PREFIX
from tcbench.reporting.format import collapse_lines
from tcbench.reporting.report.chart import MAX_SERIES, Chart, assign_colors, truncate_label
from tcbench.reporting.report.points import Point
from tcbench.reporting.result_files import Run

_ROOFLINE_COLOR = "#888888"
_PEAK_GROUPING_RATIO = 1.3  # peaks within this ratio share a label
_ZERO_ERROR_Y = 1e-18  # the position of an error of 0 on the logarithmic axis


def build_overview_charts(
    points: Sequence[Point], runs: Mapping[str, Run], precision_tags: Mapping[str, Sequence[str]]
) -> Iterator[Chart]:
    if points_with_rates := [
        point for point in points if {"FLOPS", "bytes_per_second"} <= point.counters.keys()
    ]:
        yield _plot_roofline(points_with_rates, runs)
    if gemm_points := [
        point
        for point in points_with_rates
        if point.family in precision_tags and "error" in point.case.counters
    ]:
        yield _plot_error_against_speed(gemm_points, list(runs), precision_tags)


def _plot_roofline(points: Sequence[Point], runs: Mapping[str, Run]) -> Chart:
    title = "Roofline: the fastest implementation of each problem"
    chart = Chart(title, "operations per byte", "TFLOP/s", list(runs), log_y=True)
    fastest = _select_fastest(points, lambda point: point.problem)
    families = list(dict.fromkeys(point.family for point in fastest))
    named_families = families if len(families) <= MAX_SERIES else families[: MAX_SERIES - 1]

    def get_series(point: Point) -> str:
        return point.family if point.family in named_families else "other families"

    _plot_scatter(chart, fastest, get_series, lambda point: (point.intensity, point.teraflops))
    intensities = [point.intensity for point in fastest]
    left, right = min(1, *intensities) / 2, 2 * max(1000, *intensities)
    peaks_by_run = {label: run_peaks for label, run in runs.items() if (run_peaks := _parse_peaks(run))}
    for index, (label, (bandwidth, peaks)) in enumerate(peaks_by_run.items()):
        for peak in peaks.values():
            start = min(left, peak / bandwidth)
            chart.plot_line(
                [(start, start * bandwidth), (peak / bandwidth, peak), (right, peak)], _ROOFLINE_COLOR, label
            )
        if index == 0:
            for peak, names in _group_close_peaks(peaks).items():
                chart.add_annotation(", ".join(names), (right, peak))
    chart.axes.set_xlim(left, right * (right / left) ** 0.17)  # leaves space for the peaks' labels
    return chart


def _parse_peaks(run: Run) -> tuple[float, dict[str, float]] | None:
    """Returns the peak bandwidth in TB/s, and the peak throughputs in TFLOP/s."""
    peaks = {}
    for key, text in run.context.items():
        with suppress(ValueError):
            # The lower bound excludes the launch latency.
            if key.startswith(PEAK_PREFIX) and 1 < (value := float(str(text))) < 1e30:
                peaks[truncate_label(collapse_lines(key.removeprefix(PEAK_PREFIX)))] = value / 1e12
    bandwidth = max(peaks.pop("read", 0), peaks.pop("copy", 0))
    return (bandwidth, peaks) if bandwidth else None


def _group_close_peaks(peaks: Mapping[str, float]) -> dict[float, list[str]]:
    groups: dict[float, list[str]] = {}
    for name, peak in sorted(peaks.items(), key=lambda item: -item[1]):
        groups.setdefault(
            next((top for top in groups if top < _PEAK_GROUPING_RATIO * peak), peak), []
        ).append(name)
    return groups


def _plot_error_against_speed(
    points: Sequence[Point], runs: Sequence[str], precision_tags: Mapping[str, Sequence[str]]
) -> Chart:
    def get_precision(point: Point) -> str:
        return " ".join([point.family, *set(precision_tags[point.family]).intersection(point.tags)])

    def get_position(point: Point) -> tuple[float, float]:
        return point.teraflops, point.counters.get("error", _ZERO_ERROR_Y)

    title = "Error against speed: each implementation at its fastest"
    chart = Chart(title, "TFLOP/s", "relative error (norm)", runs, log_y=True)
    fastest = _select_fastest(points, lambda point: (get_precision(point), point.implementation))
    _plot_scatter(chart, fastest, get_precision, get_position)
    if any("error" not in point.counters for point in fastest):
        chart.axes.axhline(_ZERO_ERROR_Y, color=_ROOFLINE_COLOR, linewidth=0.8, linestyle=":")
        chart.add_annotation("exact", (chart.axes.get_xlim()[0], _ZERO_ERROR_Y), above=True)
    return chart


def _select_fastest(points: Iterable[Point], get_group_key: Callable[[Point], object]) -> list[Point]:
    """Returns the fastest point of each group in each run."""
    fastest: dict[object, Point] = {}
    for point in points:
        key = (point.run, get_group_key(point))
        fastest[key] = max(fastest.get(key, point), point, key=lambda candidate: candidate.teraflops)
    return list(fastest.values())


def _plot_scatter(
    chart: Chart,
    points: Sequence[Point],
    get_series: Callable[[Point], str],
    get_position: Callable[[Point], tuple[float, float]],
) -> None:
    colors, positions = assign_colors(map(get_series, points)), defaultdict(list)
    for point in points:
        if get_series(point) in colors:
            positions[get_series(point), point.run].append(get_position(point))
    for (name, run), members in positions.items():
        chart.plot_points(members, name, colors[name], run)
