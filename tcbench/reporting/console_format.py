"""Google Benchmark's console format."""

from collections.abc import Sequence
from typing import override

from tcbench.core.implementation import Case
from tcbench.core.result import Result
from tcbench.reporting.context import Context
from tcbench.reporting.format import Format, apply_style, collapse_lines
from tcbench.reporting.rows import COUNTERS, Row, RowBuilder

_RATES = ("FLOPS", "bytes_per_second", "items_per_second")
_LARGE_PREFIXES = ("", "k", "M", "G", "T", "P", "E")
_BINARY_PREFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_SMALL_PREFIXES = ("", "m", "u", "n", "p", "f", "a")


def describe_context(context: Context) -> str:
    host = context.host
    lines = [
        host["date"],
        f"Running {host['executable']}",
        f"Run on ({host['num_cpus']} X {host['mhz_per_cpu']} MHz CPU{' s' if host['num_cpus'] > 1 else ''})",
        *(["CPU Caches:"] if host["caches"] else []),
        *(
            f"  L{cache['level']} {cache['type']} {cache['size'] // 1024} KiB"
            f" (x{host['num_cpus'] // max(cache['num_sharing'], 1)})"
            for cache in host["caches"]
        ),
        f"Load Average: {', '.join(f'{load:.2f}' for load in host['load_avg'])}",
        *(f"{key}: {value}" for key, value in context.custom.items()),
    ]
    return "".join(collapse_lines(line) + "\n" for line in lines)


class ConsoleFormat(Format):
    """With `tabular`, counters are columns, and the header is repeated whenever their set changes."""

    keeps_preamble = True

    def __init__(
        self, row_builder: RowBuilder, cases: Sequence[Case], tabular: bool = False, color: bool = False
    ) -> None:
        self._row_builder = row_builder
        self._name_width = max((len(case.name) for case in cases), default=0) + len("_stddev")
        self._tabular = tabular
        self._color = color
        self._last_header = ""

    @override
    def format_preamble(self, context: Context) -> str:
        return describe_context(context)

    @override
    def format_head(self, context: Context) -> str:
        return ""

    @override
    def format_entry(self, result: Result) -> str:
        return "".join(
            self._format_header_if_needed(row) + self._format_line(row)
            for row in self._row_builder.build_rows(result)
        )

    def _format_header_if_needed(self, row: Row) -> str:
        header = f"{'Benchmark':<{self._name_width}} {'Time':>13} {'CPU':>15} {'Iterations':>12}"
        if self._tabular:
            header += "".join(f" {name:>{_get_column_width(name)}}" for name in _list_counters(row))
        elif _list_counters(row):
            header += " UserCounters..."
        if header == self._last_header or (self._last_header and not self._tabular):
            return ""
        self._last_header = header
        return f"{'-' * len(header)}\n{header}\n{'-' * len(header)}\n"

    def _format_line(self, row: Row) -> str:
        name = apply_style(row["name"].ljust(self._name_width), "green", self._color)
        if "error_occurred" in row:
            failure = f"ERROR OCCURRED: '{collapse_lines(row['error_message'])}'"
            return f"{name} {apply_style(failure, 'red', self._color)}\n"
        cells = [
            name,
            apply_style(
                f"{_format_time_cell(row, 'real_time')} {_format_time_cell(row, 'cpu_time')}",
                "yellow",
                self._color,
            ),
            apply_style(f"{row['iterations']:10}", "cyan", self._color),
        ]
        for counter in _list_counters(row):
            value = _format_counter(row, counter)
            cells.append(value.rjust(_get_column_width(counter)) if self._tabular else f"{counter}={value}")
        if "label" in row:
            cells.append(collapse_lines(row["label"]))
        return " ".join(cells) + "\n"


def _list_counters(row: Row) -> list[str]:
    return [name for name in COUNTERS if name in row]


def _get_column_width(counter: str) -> int:
    return max(len(counter), 10)


def _format_time_cell(row: Row, key: str) -> str:
    value = row[key]
    if row.get("aggregate_unit") == "percentage":
        return f"{value * 100:10.2f} {'%':<4}"
    decimals = sum(value < limit for limit in (1, 10, 100))
    return f"{value:10.{decimals}f} {row['time_unit']:<4}"


def _format_counter(row: Row, name: str) -> str:
    value = row[name]
    if row.get("aggregate_unit") == "percentage":
        return f"{value:.2%}"
    base, prefixes = (1024, _BINARY_PREFIXES) if name == "bytes_per_second" else (1000, _LARGE_PREFIXES)
    prefix_index = 0
    if 0 < value < 0.01:
        prefixes = _SMALL_PREFIXES
        while value < 1 and prefix_index + 1 < len(prefixes):
            value, prefix_index = value * base, prefix_index + 1
    else:
        while value >= base and prefix_index + 1 < len(prefixes):
            value, prefix_index = value / base, prefix_index + 1
    return f"{value:g}{prefixes[prefix_index]}{'/s' if name in _RATES else ''}"
