"""Writes formatted results to streams, and to files that are valid at all times."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Protocol, TextIO

from tcbench.common.errors import MachineError
from tcbench.core.result import Result
from tcbench.reporting.append_file import AppendFile
from tcbench.reporting.context import Context
from tcbench.reporting.format import Format
from tcbench.reporting.output_paths import is_standard_output, is_stream

type ResultCallback = Callable[[Result], None]


class Output(Protocol):
    def open(self, context: Context) -> AbstractContextManager[ResultCallback]:
        """Yields the callback for each result. Exiting completes the document, even after an exception."""


class StreamOutput:
    def __init__(self, stream: TextIO, format: Format) -> None:
        self._stream = stream
        self._format = format

    @contextmanager
    def open(self, context: Context) -> Iterator[ResultCallback]:
        if self._stream is sys.stdout:
            sys.stderr.write(self._format.format_preamble(context))
        if not self._format.has_mutable_head:
            self._write_text(self._format.format_head(context))
            try:
                yield _create_entry_writer(self._format, self._write_text)
            finally:
                self._write_text(self._format.format_tail())
            return
        # A stream cannot seek back to the head, so the entries are buffered until the run ends.
        with TemporaryFile("w+", encoding="utf-8") as buffer:
            try:
                yield _create_entry_writer(self._format, buffer.write)
            finally:
                buffer.seek(0)
                self._write_text(self._format.format_head(context))
                self._stream.writelines(buffer)
                self._write_text(self._format.format_tail())

    def _write_text(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()


class FileOutput:
    """Does not modify an existing file before the first entry. Use it inside `reserve_output_paths`."""

    def __init__(self, path: Path, format: Format, is_continuation: bool = False) -> None:
        self.path = path
        self.has_entries = False
        self.backups: list[Path] = []
        self.is_stdout = is_standard_output(path)
        self._format = format
        self._is_continuation = is_continuation

    def open(self, context: Context) -> AbstractContextManager[ResultCallback]:
        if self.is_stdout:
            return StreamOutput(sys.stdout, self._format).open(context)
        return self._open_device(context) if is_stream(self.path) else self._open_file(context)

    @contextmanager
    def _open_device(self, context: Context) -> Iterator[ResultCallback]:
        with (
            self._translate_os_errors(),
            self.path.open("a", encoding="utf-8", errors="replace") as stream,
            StreamOutput(stream, self._format).open(context) as record,
        ):
            yield record

    @contextmanager
    def _open_file(self, context: Context) -> Iterator[ResultCallback]:
        preamble = self._format.format_preamble(context) if self._format.keeps_preamble else ""
        with self._translate_os_errors():
            head = _encode_text(preamble + self._format.format_head(context))
            tail, closing_size = _encode_text(self._format.format_tail()), len(self._format.head_closing)
            file = AppendFile(self.path, head, tail, closing_size, self._is_continuation)
        self.backups = file.backups

        def append_text(text: str) -> None:
            with self._translate_os_errors():
                file.append(_encode_text(text))
            self.has_entries = True

        def record_result(result: Result) -> None:
            if addition := self._format.format_head_addition(context, result):
                with self._translate_os_errors():
                    file.extend_head(_encode_text(addition))
            write_result(result)

        try:
            write_result = _create_entry_writer(self._format, append_text)
            yield record_result
        finally:
            try:
                if self._format.has_mutable_head:
                    # An error here must not mask the exception that interrupted the run.
                    with self._translate_os_errors() if context.is_complete else suppress(OSError):
                        file.replace_head(_encode_text(self._format.format_head(context)))
            finally:
                file.close()

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise MachineError(f"cannot write {self.path}: {error.strerror}") from None


def _create_entry_writer(format: Format, write: Callable[[str], object]) -> ResultCallback:
    """Writes the resumed entries, and returns a callback that writes a separator and a result's entry."""
    separator = ""

    def write_entry(entry: str) -> None:
        nonlocal separator
        if entry:
            write(separator + entry)
            separator = format.separator

    write_entry(format.format_resumed_entries())
    return lambda result: write_entry(format.format_entry(result))


def _encode_text(text: str) -> bytes:
    return text.encode(errors="replace")
