"""One chart's axes, markers and legend. Colour encodes the series, and marker shape encodes the run."""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullLocator

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # dollar signs in a name must not start a formula
        "text.usetex": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "tcbench",  # makes the output deterministic
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "axes.grid": True,
        "grid.color": "#e8e8e8",
    }
)

_COLORS = (
    *("#d62728", "#1f77b4", "#2ca02c", "#ff7f0e", "#9467bd", "#17becf", "#8c564b", "#e377c2", "#7f7f7f"),
    *("#bcbd22", "#000000", "#aec7e8", "#ffbb78", "#98df8a", "#c5b0d5", "#c49c94"),
)
_RUN_STYLES = (
    ("o", "-"),
    ("^", "--"),
    ("s", ":"),
    ("D", "-."),
    ("v", "-"),
    ("P", "--"),
    ("X", ":"),
    ("*", "-."),
)
MAX_RUNS = len(_RUN_STYLES)
MAX_SERIES = len(_COLORS)
_MAX_LABEL_LENGTH = 28
_MAX_CATEGORY_LENGTH = 80
_CHARACTER_WIDTH_INCHES = 0.06
_CATEGORY_HEIGHT_INCHES = 0.16
_MAX_VECTOR_MARKERS = 2000  # more are rasterized, so that a browser renders them quickly


@contextmanager
def suppress_matplotlib_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser uses its own fonts
        warnings.filterwarnings("ignore", "Attempting to set identical")  # an axis with one value
        yield


def assign_colors(series: Iterable[str]) -> dict[str, str]:
    """Assigns colours to the first `MAX_SERIES` series. A chart with more would be unreadable."""
    return dict(zip(dict.fromkeys(series), _COLORS, strict=False))


def truncate_label(label: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    prefix_length = max_length * 3 // 7
    return (
        label
        if len(label) <= max_length
        else f"{label[:prefix_length]}…{label[prefix_length + 1 - max_length :]}"
    )


class Chart:
    """A chart with a logarithmic x axis."""

    def __init__(self, title: str, x_label: str, y_label: str, runs: Sequence[str], log_y: bool) -> None:
        self.title, self.runs = title, runs
        self._figure = Figure(figsize=(8, 4))
        self.axes = self._figure.add_axes((0.1, 0.13, 0.64, 0.78))
        self.axes.set(xlabel=x_label, ylabel=y_label, xscale="log", yscale="log" if log_y else "linear")
        self.axes.set_title(title, loc="left", fontweight="bold")
        self._run_styles: dict[str, Any] = dict(zip(runs, _RUN_STYLES, strict=False))
        self.axes.margins(y=0.08)
        self._series: dict[str, str] = {}
        self._marker_count = 0

    def plot_points(
        self, positions: Sequence[tuple[float, float]], series: str, color: str, run: str
    ) -> None:
        self._series[series] = color
        self._marker_count += len(positions)
        x, y = zip(*positions, strict=True)
        self.axes.plot(
            x, y, color=color, marker=self._run_styles[run][0], markersize=4.5, linestyle="", alpha=0.85
        )

    def plot_line(self, positions: Sequence[tuple[float, float]], color: str, run: str) -> None:
        x, y = zip(*sorted(positions), strict=True)
        self.axes.plot(x, y, color=color, linestyle=self._run_styles[run][1], linewidth=1.2)

    def add_annotation(self, text: str, position: tuple[float, float], above: bool = False) -> None:
        """Draws `text` to the right of `position`."""
        offset = (3, 6 if above else 0)
        self.axes.annotate(text, position, offset, textcoords="offset points", va="center", fontsize=7.5)

    def set_categories(self, names: Sequence[str]) -> None:
        """Makes the y axis categorical, with `names[0]` at the top (y = 0), and resizes the figure to fit."""
        labels = [truncate_label(name, _MAX_CATEGORY_LENGTH) for name in names]
        plot_height = _CATEGORY_HEIGHT_INCHES * max(len(names), len(self._series) + len(self.runs), 6)
        left = 0.3 + _CHARACTER_WIDTH_INCHES * max(map(len, labels))
        width, height = max(8, left + 6), plot_height + 0.9
        self._figure.set_size_inches(width, height)
        self.axes.set_position((left / width, 0.55 / height, 1 - (left + 2.35) / width, plot_height / height))
        self.axes.set_yticks(range(len(names)), labels, fontsize=7.5)
        self.axes.set_ylim(len(names) - 0.5, -0.5)

    def render(self, format: str) -> bytes:
        content = io.BytesIO()
        with suppress_matplotlib_warnings():
            self._format_axes_and_legend()
            self._figure.savefig(content, format=format, dpi=160, metadata={"Date": None})
        return content.getvalue()

    def _format_axes_and_legend(self) -> None:
        for axis in (self.axes.xaxis, self.axes.yaxis):
            if axis.get_scale() == "log":
                low, high = axis.get_view_interval()
                digits = (1,) if high > 300 * low else (1, 2, 5) if high > 10 * low else (1, 1.5, 2, 3, 5, 7)
                axis.set_major_locator(LogLocator(subs=digits))
                axis.set_minor_locator(NullLocator())
                axis.set_major_formatter(FuncFormatter(_format_tick))
        for index, line in enumerate(self.axes.lines):
            line.set_zorder(2 + 1 / (1 + index))  # draws the first series on top
            line.set_rasterized(self._marker_count > _MAX_VECTOR_MARKERS)
        legend_entries: list[tuple[str, str, Any, Any]] = [
            (series, color, "o", "none") for series, color in self._series.items()
        ]
        if len(self._run_styles) > 1:
            legend_entries += [
                (run, "#444444", marker, style) for run, (marker, style) in self._run_styles.items()
            ]
        self.axes.legend(
            [
                Line2D([], [], color=color, marker=marker, linestyle=style)
                for _, color, marker, style in legend_entries
            ],
            # A zero-width space keeps older versions of matplotlib from hiding a name that starts with "_".
            [
                "\N{ZERO WIDTH SPACE}" * label.startswith("_") + truncate_label(label)
                for label, *_ in legend_entries
            ],
            loc="upper left",
            bbox_to_anchor=(1.01, 1 + 0.25 / self.axes.bbox.height * self._figure.dpi),
            frameon=False,
            fontsize=8,
            labelspacing=0.3,
        )


def _format_tick(value: float, _: object) -> str:
    return EngFormatter(sep="")(value) if value >= 1e4 else f"{value:g}"
