"""Validates the paths that a command writes, and locks them against concurrent commands."""

import fcntl
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tcbench.common.cache import compute_digest
from tcbench.common.errors import UsageError
from tcbench.common.libraries import get_module_file
from tcbench.common.source_files import NATIVE_SUFFIXES


@contextmanager
def reserve_output_paths(paths: Sequence[Path], inputs: Iterable[Path] = ()) -> Iterator[None]:
    """Raises `UsageError` if a path is repeated, one of `inputs`, source code, unwritable or in use."""
    used_paths = {os.path.realpath(path) for path in inputs}
    with ExitStack() as locks:
        for path in paths:
            if (target := os.path.realpath(path)) in used_paths and target != os.devnull:
                raise UsageError(
                    f"{target} is given twice; each output needs a path that no other input or output uses"
                )
            used_paths.add(target)
            try:
                _check_writable(path)
                if not is_stream(path):
                    _check_not_source(path)
                    locks.enter_context(_lock_path(path))
            except (OSError, RuntimeError) as error:  # pathlib raises RuntimeError for a symlink loop
                raise UsageError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
        yield


def build_hidden_prefix(path: Path) -> str:
    """Returns the name prefix of the lock file and temporary directories next to `path`."""
    return f".tcbench-{compute_digest(path.name)[:12]}"


def is_standard_output(path: Path) -> bool:
    return str(path) == "-" or (str(path) != os.devnull and _is_same_file(path, 1))


def is_stream(path: Path) -> bool:
    """Whether `path` must be written in place instead of replaced, like a redirected standard stream."""
    return is_standard_output(path) or _is_same_file(path, 2) or (path.exists() and not path.is_file())


def _is_same_file(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError:
        return False


def _check_writable(path: Path) -> None:
    if is_standard_output(path):
        if sys.stdout is None or sys.stdout.closed:
            raise UsageError(f"cannot write {path}: standard output is closed")
        return
    with suppress(FileNotFoundError):
        path.stat()  # raises for a symlink loop
        if path.is_dir():
            raise UsageError(f"cannot write {path}: it is a directory")
        if not os.access(path, os.W_OK):
            raise UsageError(f"cannot write {path}: Permission denied")


def _check_not_source(path: Path) -> None:
    """Checks by suffix, because a module or header may first be read long after the run starts."""
    if not path.exists():
        return
    target = path.resolve()
    main_file = get_module_file(sys.modules.get("__main__"))
    is_main_script = main_file is not None and Path(main_file).resolve() == target
    if is_main_script or {path.suffix, target.suffix} & {".py", ".pyc", *NATIVE_SUFFIXES}:
        raise UsageError(f"cannot write {path}: it is a source file; choose another output path")


@contextmanager
def _lock_path(path: Path) -> Iterator[None]:
    """Locks a separate file, because each update replaces `path`. Process exit releases the lock."""
    target = path.resolve()
    lock_path = target.with_name(f"{build_hidden_prefix(target)}.lock")
    while True:
        with lock_path.open("ab") as lock_file:
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"cannot write {path}: another tcbench process is writing it") from None
            except OSError:
                pass  # the file system has no locks; AppendFile then backs up the other run's results
            else:
                if not _is_same_file(lock_path, lock_file.fileno()):
                    continue  # the previous holder unlinked it
            try:
                yield
            finally:
                with suppress(OSError):
                    lock_path.unlink()
            return
