"""Records the user's source files that this process has run or compiled, so that `--resume` detects edits."""

import hashlib
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from tcbench.common.includes import read_with_headers
from tcbench.common.libraries import PACKAGE_DIRECTORY, get_module_file, is_library_file

NATIVE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".inc", ".inl", ".c", ".cc", ".cpp", ".ptx", ".cubin", ".so")

_NATIVE_FILE_LITERAL = re.compile(rf"""["']([^"'\n\0]+(?:{"|".join(map(re.escape, NATIVE_SUFFIXES))}))["']""")

_unreported: SimpleQueue[tuple[Path, str]] = SimpleQueue()  # compiler threads add to it
_scanned_modules: set[str] = set()


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def compute_file_digest(path: Path) -> str:
    try:
        return _compute_digest(path.read_bytes()) if path.is_file() else "missing"
    except OSError:
        return "unreadable"


def compute_package_digest() -> str:
    """Covers tcbench's own modules and kernels, which an edit changes without changing the version."""
    files = sorted(path for path in PACKAGE_DIRECTORY.rglob("*") if path.suffix in (".py", *NATIVE_SUFFIXES))
    return _compute_digest(b"\0".join(path.read_bytes() for path in files if path.is_file()))


def record_source_file(path: Path, content: bytes) -> None:
    """`path` is resolved, and `content` is what was read from it for use."""
    _unreported.put((path, _compute_digest(content)))


def record_module_file(path: Path, content: bytes) -> None:
    """Also records the CUDA and C++ files that the module names, which another library may compile."""
    record_source_file(path.resolve(), content)
    names = _NATIVE_FILE_LITERAL.findall(os.fsdecode(content)) if path.suffix == ".py" else []
    for file in {directory / name for name in names for directory in (path.parent, Path())}:
        if file.suffix not in (".ptx", ".cubin", ".so"):  # the run itself may generate these
            with suppress(OSError):
                for source, text in read_with_headers(file.absolute(), [path.parent]).items():
                    record_source_file(source, text)


def drain_source_digests() -> list[tuple[Path, str]]:
    """Returns the files recorded since the last call, and the newly imported modules that are no library."""
    for name in sys.modules.keys() - _scanned_modules:
        _scanned_modules.add(name)
        if (file := get_module_file(sys.modules.get(name))) and not is_library_file(Path(file).resolve()):
            with suppress(OSError):
                record_module_file(Path(file), Path(file).read_bytes())
    return [_unreported.get() for _ in range(_unreported.qsize())]
