"""Reads the user's text files, within size limits."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tcbench.common.errors import UsageError

MAX_LINE_LENGTH = 4 * 2**20

# The parsed fields are ASCII, so bytes of another encoding, as in a comment, can be replaced.
_ENCODING, _DECODING_ERRORS = "utf-8-sig", "replace"


def parse_file[ParsedT](
    path: Path, parse: Callable[[str], ParsedT], description: str, max_bytes: int
) -> ParsedT:
    """Returns `parse` of the text of `path`. Every `UsageError` includes `path`."""
    with _add_path_to_errors(path):
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
        check_size(len(content), description, max_bytes)
        return parse(content.decode(_ENCODING, _DECODING_ERRORS))


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[str]]:
    """Streams a file or pipe, for `limit_lines` to check. Every `UsageError` includes `path`."""
    with _add_path_to_errors(path), path.open(encoding=_ENCODING, errors=_DECODING_ERRORS) as file:
        yield iter(partial(file.readline, MAX_LINE_LENGTH + 1), "")


def limit_lines(lines: Iterable[str], description: str, max_bytes: int) -> Iterator[str]:
    size = 0
    for line_number, line in enumerate(lines, 1):
        size += len(line)
        check_size(size, description, max_bytes)
        if len(line) > MAX_LINE_LENGTH:
            raise UsageError(f"line {line_number} is longer than {MAX_LINE_LENGTH >> 20} MiB")
        yield line


def check_size(size: int, description: str, max_bytes: int) -> None:
    if size > max_bytes:
        limit = f"{max_bytes >> 20} MiB" if max_bytes % 2**30 else f"{max_bytes >> 30} GiB"
        raise UsageError(f"{description} must be at most {limit}")


@contextmanager
def _add_path_to_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
