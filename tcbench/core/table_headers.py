"""Recognises a table's header line, and maps its columns to fields."""

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tcbench.common.errors import UsageError
from tcbench.core.table_rows import Row

_DELIMITERS = ",;\t| "
_MAX_HEADER_LENGTH = 2**16


@dataclass(frozen=True)
class TableKind:
    """One kind of table. `fields` maps each field to its accepted column names, in lower case.

    `title_patterns` matches further fields by a regex on the full title, including its parentheses. Any other
    column is an error if `error_pattern` matches its name, a warning if `warning_pattern` does, or ignored.
    """

    summary: str
    fields: Mapping[str, Sequence[str]]
    required: Sequence[str]
    parse_row: Callable[[Row], Any]
    error_pattern: str | None = None
    warning_pattern: str | None = None
    title_patterns: Mapping[str, re.Pattern[str]] = field(default_factory=dict)

    @cached_property
    def _fields_by_name(self) -> dict[str, list[str]]:
        """Underscores are optional, as in `transA`, unless that gives another name, as for `d_type`."""
        fields_by_name: dict[str, list[str]] = {}
        for field_name, names in self.fields.items():
            for name in names:
                fields_by_name.setdefault(name, []).append(field_name)
        return {name.replace("_", ""): fields for name, fields in fields_by_name.items()} | fields_by_name

    def match_fields(self, title: str) -> list[str]:
        by_pattern = [name for name, pattern in self.title_patterns.items() if pattern.search(title)]
        return by_pattern or self._fields_by_name.get(_normalize_title(title), [])


@dataclass(frozen=True)
class Header:
    delimiter: str
    titles: list[str]
    kind: TableKind

    def map_columns(self) -> dict[str, int]:
        """Returns the column index of each field."""
        columns: dict[str, int] = {}
        for index, title in enumerate(self.titles):
            for field_name in self.kind.match_fields(title):
                if columns.setdefault(field_name, index) != index:
                    raise UsageError(f"two columns named {self.titles[columns[field_name]]} and {title}")
        for message in self.describe_unknown_columns(self.kind.error_pattern):
            raise UsageError(f"{message}, or remove it")
        return columns

    def describe_unknown_columns(self, pattern: str | None) -> list[str]:
        return [
            f"the column {title!r:.40} is unknown, but may affect the problem; "
            "use a column name from docs/shapes.md"
            for title in self.titles
            if pattern and not self.kind.match_fields(title) and re.search(pattern, _normalize_title(title))
        ]


def parse_header(line: str, kinds: Sequence[TableKind]) -> Header | None:
    """Returns the header for the first of `kinds` that matches, or None if `line` is not a header."""
    if is_comment(line) or len(line) > _MAX_HEADER_LENGTH:
        return None
    # A line without a delimiter can only be the header of a single column.
    delimiters = [delimiter for delimiter in _DELIMITERS if delimiter in _remove_comments(line).strip()]
    for delimiter in delimiters or [";" if "," in line else ","]:
        titles = _split_titles(line, delimiter)
        for kind in kinds:
            fields = [kind.match_fields(title) for title in titles]
            if not set(kind.required) <= {name for names in fields for name in names}:
                continue
            # Spaces also separate the words of a title such as "Sizes M N K".
            if delimiter != " " or fields[0]:
                return Header(delimiter, titles, kind)
    return None


def is_comment(line: str) -> bool:
    """A row may start with a cell such as "#1" or "#N/A", so a comment needs the space."""
    return line.lstrip().startswith(("# ", "#\n"))


def join_bracketed_cells(cells: Sequence[str], delimiter: str) -> list[str]:
    """Rejoins an unquoted cell such as "(16, 32, 64)" that was split at its delimiters."""
    joined: list[str] = []
    open_index = None
    for cell in cells:
        joined.append(cell)
        if re.search(r"[(\[][^()\[\]]*$", cell):
            open_index = len(joined) - 1
        elif open_index is not None and re.search(r"[)\]]", cell):
            joined[open_index:] = [delimiter.join(joined[open_index:])]
            open_index = None
    return joined


def _split_titles(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip(" \n")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    titles: list[str] = []
    for cell in join_bracketed_cells(cells, delimiter):
        title = "".join(filter(str.isprintable, " ".join(cell.split()))).strip("*`")
        if delimiter == " " and titles and title.startswith("("):
            titles[-1] += f" {title}"
        else:
            titles.append(title)
    return titles


def _remove_comments(text: str) -> str:
    """Removes text in parentheses, and the solution index that hipblaslt-bench prints before its header."""
    return re.sub(r"\([^()]*\)|^\[\d+\]:", "", text)


def _normalize_title(title: str) -> str:
    return "_".join(_remove_comments(title).lower().replace("-", " ").split())
