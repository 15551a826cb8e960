"""Google Benchmark's JSON, with one row per line."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from textwrap import indent
from typing import override

from tcbench.core.result import Result
from tcbench.reporting.context import SKIPPED_PREFIX, Context
from tcbench.reporting.format import Format
from tcbench.reporting.rows import Row, RowBuilder


class JsonFormat(Format):
    separator = ",\n"
    has_mutable_head = True
    head_closing = '\n  },\n  "benchmarks": [\n'

    def __init__(
        self, row_builder: RowBuilder, resumed_rows: Mapping[str, Sequence[Row]] | None = None
    ) -> None:
        self._row_builder = row_builder
        self._resumed_rows = resumed_rows or {}
        self._written_sources: dict[str, str] = {}
        row_builder.register_existing_cases(self._resumed_rows)

    @override
    def format_head(self, context: Context) -> str:
        self._written_sources = dict(context.sources)
        text = indent(json.dumps(context.to_json(), indent=2, allow_nan=False), "  ").lstrip()
        return '{\n  "context": ' + text.removesuffix("\n  }") + self.head_closing

    @override
    def format_head_addition(self, context: Context, result: Result) -> str:
        additions = sorted(context.sources.items() - self._written_sources.items())
        self._written_sources.update(additions)
        if result.status == "skipped":
            additions.append((SKIPPED_PREFIX + result.name, result.message))
        return "".join(f",\n    {json.dumps(key)}: {json.dumps(value)}" for key, value in additions)

    @override
    def format_resumed_entries(self) -> str:
        return self._format_rows(chain.from_iterable(self._resumed_rows.values()))

    @override
    def format_entry(self, result: Result) -> str:
        return self._format_rows(self._row_builder.build_rows(result))

    def _format_rows(self, rows: Iterable[Row]) -> str:
        return self.separator.join(f"    {json.dumps(row, allow_nan=False)}" for row in rows)

    @override
    def format_tail(self) -> str:
        return "\n  ]\n}\n"
