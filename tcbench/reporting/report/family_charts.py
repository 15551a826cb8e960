"""Throughput and speed-up charts for one family: by problem size, or by category."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from statistics import median
from typing import NamedTuple

from tcbench.reporting.report.chart import Chart, truncate_label
from tcbench.reporting.report.points import Point

_MEMORY_BOUND_INTENSITY = 4  # operations per byte
_MAX_CATEGORIES = 100
_MAX_SIZES_PER_CATEGORY = 8
_SPEEDUP_LABEL = "speed-up (baseline time / time)"


class _SizeAxis(NamedTuple):
    """The x axis. A line connects the points with the same `get_curve_key`, unless the key is None."""

    label: str
    get_value: Callable[[Point], float]
    get_curve_key: Callable[[Point], object]


def build_family_charts(
    points: Sequence[Point], runs: Sequence[str], colors: Mapping[str, str]
) -> Iterator[Chart]:
    # Other programs' files have no counters, so they are always plotted by size.
    has_rates = all("bytes_per_second" in point.counters for point in points)
    is_matrix = all({"M", "N"} <= point.arguments.keys() for point in points)
    if has_rates and not is_matrix and (categories := _assign_categories(points)):
        return _plot_by_category(points, categories, runs, colors)
    return _plot_by_size(points, runs, colors)


def _assign_categories(points: Sequence[Point]) -> list[str] | None:
    """Names each point by its problem, or by its operation if there are too many. None for a size sweep."""
    size_counts = Counter(tags for tags, _ in {(point.tags, point.problem) for point in points})
    if len(points[0].arguments) <= 2 and len(size_counts) <= 2 and max(size_counts.values()) > 2:
        return None
    naming_schemes = [
        [(*point.tags, *(f"{name}:{value}" for name, value in point.arguments.items())) for point in points]
    ]
    if median(size_counts.values()) <= _MAX_SIZES_PER_CATEGORY:
        naming_schemes += [[point.tags for point in points], [point.tags[:1] for point in points]]
    for parts in naming_schemes:
        if len(set(parts)) <= _MAX_CATEGORIES:
            shared_parts = set(parts[0]).intersection(*parts)
            return [
                " ".join([part for part in point_parts if part not in shared_parts] or point_parts)
                for point_parts in parts
            ]
    return None


def _plot_by_category(
    points: Sequence[Point], categories: Sequence[str], runs: Sequence[str], colors: Mapping[str, str]
) -> Iterator[Chart]:
    unit, get_rate = _select_rate(points)
    metrics = {
        "throughput": (unit, get_rate),
        "speed-up": (_SPEEDUP_LABEL, lambda point: point.counters.get("speedup", 0)),
    }
    for title, (label, get_metric) in metrics.items():
        if not (
            plotted := [
                (point, category)
                for point, category in zip(points, categories, strict=True)
                if get_metric(point)
            ]
        ):
            continue
        chart = Chart(f"{truncate_label(points[0].family)} {title}", label, "", runs, log_y=False)
        y_positions = {
            category: index
            for index, category in enumerate(dict.fromkeys(category for _, category in plotted))
        }
        positions = defaultdict(list)
        for point, category in plotted:
            positions[point.implementation, point.run].append((get_metric(point), y_positions[category]))
        for implementation, run in product(colors, runs):
            if members := positions.get((implementation, run)):
                chart.plot_points(members, implementation, colors[implementation], run)
        if title == "speed-up":
            chart.axes.axvline(1, color="#444444", linewidth=0.8)
        chart.set_categories(list(y_positions))
        yield chart


def _plot_by_size(points: Sequence[Point], runs: Sequence[str], colors: Mapping[str, str]) -> Iterator[Chart]:
    family, size_axis = truncate_label(points[0].family), _select_size_axis(points)
    points = [point for point in points if size_axis.get_value(point) > 0]
    if not points:
        return
    unit, get_rate = _select_rate(points)
    throughput = Chart(f"{family} throughput", size_axis.label, unit, runs, log_y=False)
    _plot_series(throughput, points, size_axis, get_rate, colors)
    throughput.axes.set_ylim(0, 1.08 * max(map(get_rate, points)))
    yield throughput
    if speedup_points := [point for point in points if "speedup" in point.counters]:
        speedup = Chart(f"{family} speed-up", size_axis.label, _SPEEDUP_LABEL, runs, log_y=False)
        speedup.axes.axhline(1, color="#444444", linewidth=0.8)
        _plot_series(speedup, speedup_points, size_axis, lambda point: point.counters["speedup"], colors)
        speedup.axes.set_ylim(0, 1.1 * max(1, *(point.counters["speedup"] for point in speedup_points)))
        yield speedup


def _plot_series(
    chart: Chart,
    points: Sequence[Point],
    size_axis: _SizeAxis,
    get_y: Callable[[Point], float],
    colors: Mapping[str, str],
) -> None:
    series = defaultdict(list)
    for point in points:
        series[point.implementation, point.run].append(point)
    # Every series uses the same curve, so that the lines are comparable.
    curve_lengths = Counter(
        curve_key for point in points if (curve_key := size_axis.get_curve_key(point)) is not None
    )
    longest_curve_key = max(curve_lengths, key=curve_lengths.__getitem__, default=())
    for implementation, color in colors.items():
        for run in chart.runs:
            if members := series.get((implementation, run)):
                chart.plot_points(
                    [(size_axis.get_value(point), get_y(point)) for point in members],
                    implementation,
                    color,
                    run,
                )
                if line_positions := [
                    (size_axis.get_value(point), get_y(point))
                    for point in members
                    if size_axis.get_curve_key(point) == longest_curve_key
                ]:
                    chart.plot_line(line_positions, color, run)


def _select_size_axis(points: Sequence[Point]) -> _SizeAxis:
    has_flops = all("FLOPS" in point.counters for point in points)
    names = list(dict.fromkeys(name for point in points for name in point.arguments))
    if has_flops and (len(names) > 2 or {"M", "N"} <= set(names)):
        return _SizeAxis("operations per call", _compute_operation_count, _get_square_curve_key)
    name = max(names, key=lambda name: len({point.arguments.get(name) for point in points}), default="")
    return _SizeAxis(
        truncate_label(name),
        lambda point: point.arguments.get(name, 0),
        lambda point: (*point.tags, *(item for item in point.arguments.items() if item[0] != name)),
    )


def _compute_operation_count(point: Point) -> float:
    """Rounded, so that the implementations of one problem agree exactly."""
    return float(f"{point.counters['FLOPS'] * point.case.seconds:.4g}")


def _get_square_curve_key(point: Point) -> object:
    """Only square, aligned shapes form a curve: other shapes of the same size perform differently."""
    dimension, *others = set(point.arguments.values()) or [1]
    return None if others or dimension % 16 else point.tags


def _select_rate(points: Sequence[Point]) -> tuple[str, Callable[[Point], float]]:
    has_flops, has_bytes = (
        all(name in point.counters for point in points) for name in ("FLOPS", "bytes_per_second")
    )
    if has_bytes and (not has_flops or median(point.intensity for point in points) < _MEMORY_BOUND_INTENSITY):
        return "GB/s", lambda point: point.counters["bytes_per_second"] / 1e9
    if has_flops:
        return "TFLOP/s", lambda point: point.teraflops
    return "calls per second", lambda point: 1 / point.case.seconds
