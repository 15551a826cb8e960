"""Parses tables of shapes: delimited text, Markdown and space-aligned program output."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tcbench.common.errors import UsageError
from tcbench.core.line_tally import LineTally
from tcbench.core.table_headers import Header, TableKind, is_comment, join_bracketed_cells, parse_header
from tcbench.core.table_rows import Row

MAX_BYTES = 4 * 2**20
MAX_SHAPES = 20_000

_HORIZONTAL_RULE = re.compile(r"[\s|:+]*(---|===|```)[-=`\s|:+]*")
_MARKDOWN_SEPARATOR = re.compile(r"[\s|:+]*[-=][-=\s|:+]*")
_NUMERIC_CELL = re.compile(r"[-+(\[ ]*\d[-+\d\s.,xX×eE)\]]*")


def parse_tables(lines: Sequence[str], kinds: Sequence[TableKind], warnings: LineTally) -> list[Any]:
    """Returns the distinct shapes of every table, in order. Lines above the first header are titles."""
    shapes: dict[Any, None] = {}
    found = first = _find_header(lines, range(len(lines)), kinds)
    while found:
        table = _Table(lines, *found, kinds, warnings)
        for shape in table.read_shapes():
            add_shape(shapes, shape)
        found = table.next_header
    if not shapes:
        raise UsageError(
            f"there are no shapes under the header on line {first[0] + 1}" if first else "found no header"
        )
    return list(shapes)


def add_shape(shapes: dict[Any, None], shape: Any) -> None:
    shapes[shape] = None
    if len(shapes) > MAX_SHAPES:
        raise UsageError(f"a shapes file must contain at most {MAX_SHAPES} shapes")


def _find_header(
    lines: Sequence[str], indices: range, kinds: Sequence[TableKind]
) -> tuple[int, Header] | None:
    return next(((index, header) for index in indices if (header := parse_header(lines[index], kinds))), None)


class _Table:
    """The rows between one header and the next."""

    def __init__(
        self,
        lines: Sequence[str],
        header_index: int,
        header: Header,
        kinds: Sequence[TableKind],
        warnings: LineTally,
    ) -> None:
        self._lines, self._header, self._kinds, self._warnings = lines, header, kinds, warnings
        self._header_line, self._start = lines[header_index], header_index + 1
        self.next_header: tuple[int, Header] | None = None
        try:
            self._columns = header.map_columns()
        except UsageError as error:
            raise UsageError(f"line {header_index + 1}: {error}") from None
        for message in header.describe_unknown_columns(header.kind.warning_pattern):
            warnings.add(message, header_index + 1)
        next_line = "".join(lines[self._start : self._start + 1])
        self._is_markdown = header.delimiter == "|" and bool(_MARKDOWN_SEPARATOR.fullmatch(next_line))
        self._start += self._is_markdown
        self._has_index: bool | None = None

    def read_shapes(self) -> Iterator[Any]:
        """Stops at the next header, and stores it in `next_header`."""
        title_error = None  # raised unless a header follows the presumed title
        follows_blank = False
        for index, cells in self._split_rows():
            if not any(cells) or _is_total(cells):
                follows_blank = True
                continue
            try:
                row = self._make_row(index, cells)
                shape = self._header.kind.parse_row(row)
            except UsageError as error:
                is_title = self._is_title(cells, follows_blank)
                is_prose = self._is_markdown and follows_blank and is_title
                end = len(self._lines) if is_prose else index + 1
                self.next_header = _find_header(self._lines, range(index, end), self._kinds)
                if self.next_header or is_prose:
                    return
                title_error = title_error or UsageError(f"line {index + 1}, {error}")
                if not is_title:
                    break
                continue
            if title_error:
                break
            for message in row.warnings:
                self._warnings.add(message, index + 1)
            follows_blank = False
            yield shape
        if title_error:
            raise title_error

    def _split_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yields the cells of each row, with the index of its first line."""
        reader = csv.reader(
            (self._clean_line(self._lines[index]) for index in range(self._start, len(self._lines))),
            delimiter=self._header.delimiter,
            skipinitialspace=True,
            quoting=csv.QUOTE_NONE if self._is_markdown else csv.QUOTE_MINIMAL,
            strict=True,  # otherwise an unmatched quote would merge the following rows into one cell
        )
        index = self._start
        try:
            for cells in reader:
                if self._header.kind.title_patterns:
                    cells = join_bracketed_cells(cells, self._header.delimiter)
                yield index, [cell.strip(" *`" if self._is_markdown else "").strip() for cell in cells]
                index = self._start + reader.line_num
        except csv.Error as error:
            raise UsageError(f"line {index + 1} is not valid CSV: {error}") from None

    def _clean_line(self, line: str) -> str:
        if is_comment(line) or _HORIZONTAL_RULE.fullmatch(line):
            return "\n"
        line = line.strip(" \n")
        if self._is_markdown:  # each row's outer bars are optional, so align it with the header
            outer_bar = "|" if self._header_line.lstrip().startswith("|") else ""
            line = outer_bar + line.removeprefix("|").replace("\\|", "/")
        return line + "\n"

    def _make_row(self, index: int, cells: list[str]) -> Row:
        titles = self._header.titles
        if self._has_index is None and cells[0].isdigit():
            self._has_index = self._starts_with_index(self._lines[index], cells)
        if self._has_index:
            cells = cells[1:]
        if any(cells[len(titles) :]):
            raise UsageError(f"column {len(titles) + 1}: the row has more cells than the header")
        cells = cells + [""] * (len(titles) - len(cells))
        by_field = {
            field: (f"column {titles[column_index]}", cells[column_index])
            for field, column_index in self._columns.items()
        }
        return Row(by_field, self._header.delimiter)

    def _starts_with_index(self, line: str, cells: list[str]) -> bool:
        """Whether the first row starts with the index that pandas prints, which has no title."""
        if self._header.delimiter != " ":
            return False
        header_indent = len(self._header_line) - len(self._header_line.lstrip())
        is_left_of_header = line.index(cells[0]) + len(cells[0]) < header_indent
        # A title may have several words.
        column_counts = len(self._header.titles), len(re.split(r"\s{2,}", self._header_line.strip()))
        has_extra_cell = len(cells) - 1 in column_counts
        return is_left_of_header + has_extra_cell + (cells[0] == "0") >= 2

    def _is_title(self, cells: list[str], follows_blank: bool) -> bool:
        """Distinguishes the title of the next table from an invalid row."""
        indices = {self._columns[field] for field in self._header.kind.required}
        size_cells = [cell for index, cell in enumerate(cells) if index in indices and cell]
        if any(map(_NUMERIC_CELL.fullmatch, size_cells)):
            return False
        return follows_blank or len(size_cells) < max(len(indices), 2)


def _is_total(cells: list[str]) -> bool:
    """Detects a spreadsheet's row of column totals, which would otherwise parse as a shape."""
    return bool(re.fullmatch(r"(grand |sub)?totals?:?", next(filter(None, cells)).lower()))
