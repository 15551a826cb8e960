"""Collects the distinct shapes of a log in one pass, and counts the lines that it could not read."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from tcbench.common.errors import UsageError
from tcbench.core.line_tally import LineTally
from tcbench.core.tables import MAX_SHAPES, add_shape
from tcbench.families.convolution.shape_files import ModelLayer
from tcbench.families.gemm.shapes import Shape
from tcbench.shape_files import blas_bench, cublaslt, miopen, tunableop

MAX_CALL_LENGTH = 4096

_COLOR_CODE = re.compile(r"\x1b\[[\d;]*[mK]")


class LogFormat(NamedTuple):
    """`extract_call` returns the part of a line that determines its problem, or None if it has no call.

    It omits timestamps and addresses, so that `parse_call` runs once per problem. `parse_call` returns the
    shape and its warnings, or raises `UsageError`.
    """

    keyword: str  # a substring of every call, which is faster to search for than a regex
    extract_call: Callable[[str], str | None]
    parse_call: Callable[[str], tuple[Shape | ModelLayer, list[str]]]


LOG_FORMATS = {
    "cuBLASLt": LogFormat("[Trace]", cublaslt.extract_call, cublaslt.parse_call),
    "rocblas-bench, hipblaslt-bench": LogFormat("-bench", blas_bench.extract_call, blas_bench.parse_call),
    "TunableOp": LogFormat("TunableOp_", tunableop.extract_call, tunableop.parse_call),
    "MIOpenDriver": LogFormat("river", miopen.extract_call, miopen.parse_call),  # also op_driver
}


def find_call(line: str) -> tuple[LogFormat, str] | None:
    if "\x1b" in line:  # the semicolon of a color code would end a command
        line = _COLOR_CODE.sub("", line)
    for log_format in LOG_FORMATS.values():
        if log_format.keyword in line and (call := log_format.extract_call(line)):
            # "#8" is not a comment: Docker prefixes each line of a build with its step.
            is_comment = (start := line.lstrip()[:2]).startswith("#") and not start[1:].isdigit()
            return None if is_comment else (log_format, call)
    return None


class LogParser:
    def __init__(self, warnings: LineTally) -> None:
        self.call_count = 0
        self._line_count = self._read_count = 0
        self._warnings, self._skipped = warnings, LineTally()
        self._shapes: dict[Shape | ModelLayer, None] = {}

    def parse_lines(self, lines: Iterable[str]) -> list[Shape | ModelLayer]:
        add_call = lru_cache(maxsize=2 * MAX_SHAPES)(self._add_call)
        for line_numbers, line in _join_continued_lines(lines):
            self._line_count += len(line_numbers)
            error: str | None = "no GEMM or convolution call"
            if found := find_call(line):
                self.call_count += 1
                if len(found[1]) > MAX_CALL_LENGTH:
                    error = f"the call is longer than {MAX_CALL_LENGTH} characters"
                else:
                    error, warnings = add_call(*found)
                    for warning in warnings:
                        self._warnings.add(warning, line_numbers[0])
            if error is None:
                self._read_count += len(line_numbers)
            else:
                for line_number in line_numbers:
                    self._skipped.add(error, line_number)
        return list(self._shapes)

    def format_summary(self) -> list[str]:
        return [
            f"read {self._read_count} of {self._line_count} lines, "
            f"skipped {self._line_count - self._read_count}; distinct shapes: {len(self._shapes)}",
            *(f"skipped {message}" for message in self._skipped.format_messages()),
        ]

    def _add_call(self, log_format: LogFormat, call: str) -> tuple[str | None, Sequence[str]]:
        """Returns the reason for skipping the call, or None, and its warnings."""
        try:
            shape, warnings = log_format.parse_call(call)
        except UsageError as error:
            return str(error), ()
        add_shape(self._shapes, shape)
        return None, tuple(dict.fromkeys(warnings))


def _join_continued_lines(lines: Iterable[str]) -> Iterator[tuple[range, str]]:
    """Joins a command that continues after a backslash, as in a shell script."""
    numbered_lines = enumerate(lines, 1)
    for first, line in numbered_lines:
        last = first
        while (
            line.endswith("\\\n")
            and len(line) <= 2 * MAX_CALL_LENGTH
            and (following := next(numbered_lines, None))
        ):
            last, line = following[0], f"{line[:-2]} {following[1]}"
        yield range(first, last + 1), line
