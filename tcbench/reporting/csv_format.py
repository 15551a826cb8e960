"""Google Benchmark's CSV, with a column for every counter, even one that the first case does not have."""

from typing import override

from tcbench.core.result import Result
from tcbench.reporting.console_format import describe_context
from tcbench.reporting.context import Context
from tcbench.reporting.format import Format, collapse_lines
from tcbench.reporting.rows import COUNTERS, Row, RowBuilder

_FIXED_COLUMNS = (
    *("name", "iterations", "real_time", "cpu_time", "time_unit", "bytes_per_second", "items_per_second"),
    *("label", "error_occurred", "error_message"),
)
_COUNTER_COLUMNS = tuple(counter for counter in COUNTERS if counter not in _FIXED_COLUMNS)
_TEXT_COLUMNS = ("name", "label", "error_message")


class CsvFormat(Format):
    """The `csv` module cannot quote by column, as Google Benchmark does."""

    def __init__(self, row_builder: RowBuilder) -> None:
        self._row_builder = row_builder

    @override
    def format_preamble(self, context: Context) -> str:
        return describe_context(context)

    @override
    def format_head(self, context: Context) -> str:
        return ",".join([*_FIXED_COLUMNS, *map(_quote_text, _COUNTER_COLUMNS)]) + "\n"

    @override
    def format_entry(self, result: Result) -> str:
        return "".join(map(_format_line, self._row_builder.build_rows(result)))


def _format_line(row: Row) -> str:
    if "error_occurred" in row:
        row = {"name": row["name"], "error_occurred": "true", "error_message": row["error_message"]}
    elif row.get("aggregate_unit") == "percentage":
        row = row | {"time_unit": ""}
    return ",".join(_format_cell(row, column) for column in _FIXED_COLUMNS + _COUNTER_COLUMNS) + "\n"


def _format_cell(row: Row, column: str) -> str:
    if column not in row:
        return ""
    if column in _TEXT_COLUMNS:
        return _quote_text(row[column])
    return f"{row[column]:g}" if isinstance(row[column], float) else str(row[column])


def _quote_text(text: str) -> str:
    text = collapse_lines(text)
    if text.lstrip().startswith(("=", "+", "-", "@")):  # a spreadsheet would evaluate it as a formula
        text = "'" + text
    return '"' + text.replace('"', '""') + '"'
