"""Finds the headers that a CUDA source file depends on."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

_INCLUDE = re.compile(rb'include\s*\(?\s*["<]([^">\n]+)')  # also matches __has_include("name")
_INCLUDE_OPTION = re.compile(r"(?:^|\0)(?:-I|--include-path)[=\0]?([^\0]+)")


def parse_include_directories(options: Sequence[str]) -> list[Path]:
    return [Path(directory) for directory in _INCLUDE_OPTION.findall("\0".join(options))]


def read_with_headers(
    file: Path,
    directories: Sequence[Path],
    extra_names: Iterable[str] = (),
    is_excluded: Callable[[Path], object] = lambda path: False,
) -> dict[Path, bytes]:
    """Returns the contents of `file` and of every header that it may include, by resolved path.

    Conditional directives are ignored and every match on the search path counts, so the result also changes
    when a new header shadows another. `extra_names` are treated as further includes of `file`.
    """
    contents = {file.resolve(): file.read_bytes()}
    search_path = [str(directory) for directory in directories]
    visited: set[str] = set()
    pending = [(str(file.parent), [*_parse_includes(*contents.values()), *extra_names])]
    while pending:
        parent, names = pending.pop()
        for name in names:
            for directory in (parent, *search_path):
                # Strings, because pathlib would dominate the time of a cache hit.
                if (header := os.path.join(directory, name)) in visited:  # noqa: PTH118
                    continue
                visited.add(header)
                if not os.path.isfile(header):  # noqa: PTH113
                    continue
                if (path := Path(header).resolve()) not in contents and not is_excluded(path):
                    with suppress(OSError):  # the compiler reports it, if it needs the header
                        contents[path] = path.read_bytes()
                        pending.append((header.rpartition("/")[0], _parse_includes(contents[path])))
    return contents


def _parse_includes(content: bytes) -> list[str]:
    return [os.fsdecode(name) for name in _INCLUDE.findall(content)]
