"""Reads a shapes file, and reports on standard error what it skipped or could not represent."""

import sys
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

from tcbench.common.errors import UsageError
from tcbench.core.line_tally import LineTally
from tcbench.core.table_headers import TableKind, parse_header
from tcbench.core.tables import MAX_BYTES, parse_tables
from tcbench.core.text_files import check_size, limit_lines, open_lines
from tcbench.families.convolution.shape_files import ModelLayer
from tcbench.families.gemm.shapes import Shape
from tcbench.families.registry import GROUPS
from tcbench.shape_files.logs import LOG_FORMATS, LogParser, find_call

MAX_HEADER_SEARCH_LINES = 100
MAX_LOG_BYTES = 2**30


def read_shapes(path: Path, column_major: bool = False) -> list[Shape | ModelLayer]:
    """Returns a file's distinct GEMM shapes and convolutions, in order."""
    # GEMM tables take precedence: they may also have columns for each GEMM's source convolution.
    kinds = [kind for group in GROUPS for kind in group.list_table_kinds(column_major)]
    warnings = LineTally()
    messages = []
    with open_lines(path) as stream:
        head = list(islice(limit_lines(stream, "a log", MAX_LOG_BYTES), MAX_HEADER_SEARCH_LINES))
        lines = chain(head, stream)
        if _is_table(head, kinds):
            shapes = parse_tables(list(limit_lines(lines, "a table", MAX_BYTES)), kinds, warnings)
        else:
            check_size(path.stat().st_size, "a log", MAX_LOG_BYTES)
            parser = LogParser(warnings)
            shapes = parser.parse_lines(limit_lines(lines, "a log", MAX_LOG_BYTES))
            if not parser.call_count:
                raise UsageError(_describe_formats(kinds))
            messages = parser.format_summary()
            if not shapes:
                raise UsageError("; ".join(messages[:4]))
    for message in [*messages, *(f"warning: {warning}" for warning in warnings.format_messages())]:
        print(f"tcbench: {path}: {message}", file=sys.stderr)
    return shapes


def _is_table(head: Sequence[str], kinds: Sequence[TableKind]) -> bool:
    """Whether a header precedes any logged call: a table may quote commands, and a log may hold a table."""
    for line in head:
        if find_call(line):
            return False
        if parse_header(line, kinds):
            return True
    return False


def _describe_formats(kinds: Sequence[TableKind]) -> str:
    return (
        f"found no header with {', or '.join(kind.summary for kind in kinds)} in the first "
        f"{MAX_HEADER_SEARCH_LINES} lines, and no log line of {', '.join(LOG_FORMATS)} "
        "(the file must be text, in UTF-8)"
    )
