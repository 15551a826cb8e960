"""The cache directory, which stores compiled kernels and measured peaks between runs."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tcbench.common.errors import MachineError


def get_cache_directory() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = Path(os.environ.get("TCBENCH_CACHE_DIR") or user_cache / "tcbench")
    with translate_cache_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    return directory


@contextmanager
def translate_cache_errors(directory: Path) -> Iterator[None]:
    """Turns a failed write to the cache into a one-line `MachineError`."""
    try:
        yield
    except OSError as error:
        raise MachineError(
            f"cannot write to {directory} ({error.strerror}): set TCBENCH_CACHE_DIR to a writable directory"
        ) from error


def compute_digest(*parts: str | bytes) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def write_atomically(path: Path, content: bytes) -> None:
    """Concurrent readers see either the complete file or none."""
    with (
        translate_cache_errors(path.parent),
        tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory,
    ):
        temporary_file = Path(temporary_directory, path.name)
        temporary_file.write_bytes(content)
        temporary_file.replace(path)
