"""The summary after a run: counts of failed, throttled and skipped cases, and the result paths."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from tcbench.core.result import Result
from tcbench.reporting.context import Context
from tcbench.reporting.format import collapse_lines
from tcbench.reporting.outputs import FileOutput, ResultCallback
from tcbench.reporting.table_format import THROTTLED_MARK

_LINE_WIDTH = 100


class Summary:
    def __init__(self, stream: TextIO, files: Sequence[FileOutput], resumed_count: int = 0) -> None:
        self.status_counts: Counter[str] = Counter()
        self._stream = stream
        self._files = files
        self._resumed_count = resumed_count
        self._throttle_reasons: Counter[str] = Counter()

    @contextmanager
    def open(self, context: Context) -> Iterator[ResultCallback]:
        try:
            yield self._count_result
        finally:
            print("", *self._format_lines(context), sep="\n", file=self._stream, flush=True)

    def _count_result(self, result: Result) -> None:
        self.status_counts[result.status] += 1
        self._throttle_reasons.update(result.throttle_reasons)

    def _format_lines(self, context: Context) -> Iterator[str]:
        for reason, count in Counter(context.skipped.values()).most_common():
            yield _wrap_text(f"Skipped {_format_case_count(count)}: {reason}")
        for reason, count in self._throttle_reasons.most_common():
            yield _wrap_text(f"Throttled ({THROTTLED_MARK}) in {_format_case_count(count)}: {reason}")
        if self._resumed_count:
            yield f"{_format_case_count(self._resumed_count)} kept from the earlier run"
        failed = f", {self.status_counts['error']} FAILED" if self.status_counts["error"] else ""
        stopped = "" if context.is_complete else " before the run stopped"
        yield f"{_format_case_count(self.status_counts['ok'])} measured and verified{failed}{stopped}"
        yield from (f"Results: {file.path}" for file in self._files if file.has_entries)
        yield from (f"Backup of the earlier file: {path}" for file in self._files for path in file.backups)


def _format_case_count(count: int) -> str:
    return f"{count} case{'' if count == 1 else 's'}"


def _wrap_text(text: str) -> str:
    return textwrap.fill(collapse_lines(text), _LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
