"""Reads Google Benchmark's CSV, which tcbench also writes."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from tcbench.common.errors import UsageError
from tcbench.reporting.readers.content import Content
from tcbench.reporting.readers.document import Document, build_document
from tcbench.reporting.rows import AGGREGATES, Row

_DELIMITERS = ",;\t|"
_REQUIRED_COLUMNS = {"name", "real_time", "time_unit"}
_TEXT_COLUMNS = {"name", "time_unit", "label", "error_occurred", "error_message"}
_FIXED_COLUMNS = {*_TEXT_COLUMNS, "iterations", "real_time", "bytes_per_second", "items_per_second"}
_FORMULA_ESCAPE = re.compile(r"^'(?=\s*[-=+@])")
_CONTEXT_LINES = {"date": re.compile(r"(\d{4}-\d\d-\d\d[T ]\S+)"), "executable": re.compile(r"Running (.+)")}


def read_documents(content: Content) -> Iterator[Document]:
    """Each header starts a document. The lines above the first header are its context."""
    lines = list(io.StringIO(content.other_text, newline=None))
    delimiters = {
        index: delimiter for index, line in enumerate(lines) if (delimiter := _find_header_delimiter(line))
    }
    context = _parse_context(lines[: min(delimiters, default=0)])
    for start, end in pairwise([*delimiters, len(lines)]):
        reader = csv.reader(lines[start:end], delimiter=delimiters[start], skipinitialspace=True, strict=True)
        try:
            columns = [_normalize_column(cell) for cell in next(reader)]
            rows = [_parse_row(columns, cells) for cells in reader if "".join(cells).strip()]
        except (csv.Error, UsageError) as error:
            raise UsageError(f"line {start + reader.line_num}: {error}") from None
        yield build_document(context, _mark_aggregates(rows))
        context = {}


def _find_header_delimiter(line: str) -> str:
    """Returns "" if `line` is not a header."""
    if "time_unit" in (line := line.lower()):
        for delimiter in _DELIMITERS:
            if {cell.strip().strip('"') for cell in line.split(delimiter)} >= _REQUIRED_COLUMNS:
                return delimiter
    return ""


def _normalize_column(cell: str) -> str:
    """Counter names are case-sensitive."""
    column = cell.strip()
    return column.lower() if column.lower() in _FIXED_COLUMNS else column


def _parse_context(lines: Sequence[str]) -> dict[str, str]:
    context = {}
    for line in map(str.strip, lines):
        if match := re.fullmatch(r"([\w-]+): (.+)", line):
            context[match[1]] = match[2]
        elif "Library was built as DEBUG" in line:
            context["library_build_type"] = "debug"
        for key, pattern in _CONTEXT_LINES.items():
            if match := pattern.fullmatch(line):
                context.setdefault(key, match[1])
    return context


def _parse_row(columns: Sequence[str], cells: Sequence[str]) -> Row:
    row: Row = {}
    # In reverse, so that a counter with a fixed column's name does not replace that column.
    for column, cell in dict(reversed(list(zip(columns, map(str.strip, cells), strict=False)))).items():
        if cell:
            row[column] = _FORMULA_ESCAPE.sub("", cell)
            if column not in _TEXT_COLUMNS:
                with suppress(ValueError):
                    row[column] = float(cell)
    status = row.pop("error_occurred", "").lower()
    if status == "true":
        return row | {"error_occurred": True}
    if status == "false" and not row.get("real_time"):
        return row | {"skipped": True, "skip_message": row.get("error_message", "")}
    # Only error and skip rows omit the counter cells.
    if len(cells) < len(columns) or any(cells[len(columns) :]):
        raise UsageError(f"expected {len(columns)} cells, got {len(cells)}")
    if not isinstance(row.get("real_time"), float):
        raise UsageError(f"real_time must be a number such as 59.88, got {row.get('real_time', '')!r:.40}")
    return row


def _mark_aggregates(rows: Sequence[Row]) -> Iterator[Row]:
    """Only a suffix marks an aggregate, so `x_mean` without `x_stddev` is a benchmark's own name."""
    names = {row.get("name") for row in rows}
    for row in rows:
        base, _, suffix = row.get("name", "").rpartition("_")
        if suffix in ("BigO", "RMS") and "iterations" not in row:
            continue  # a complexity fit
        is_statistic = suffix in AGGREGATES or row.keys().isdisjoint(
            ("time_unit", "error_occurred", "skip_message")  # a percentage has no time unit
        )
        if is_statistic and {f"{base}_mean", f"{base}_stddev"} <= names:
            yield row | {"run_name": base, "run_type": "aggregate", "aggregate_name": suffix}
        else:
            yield row | {"run_name": row.get("name"), "run_type": "iteration"}
