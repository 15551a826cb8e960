"""Child processes that inherit their parent's import path, and never outlive it."""

import ctypes
import io
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1
_PARENT = "TCBENCH_PARENT_PID"


def build_child_command(module: str, *arguments: object) -> list[str]:
    # -P keeps the working directory off `sys.path`.
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def build_child_environment() -> dict[str, str]:
    # The import system ignores entries that are not strings, such as a pathlib.Path.
    search_path = os.pathsep.join(path or "." for path in sys.path if isinstance(path, str))
    return os.environ | {"PYTHONPATH": search_path, _PARENT: str(os.getpid())}


def open_standard_descriptors() -> None:
    """Opens the null device on each closed standard descriptor, which a file or pipe would otherwise take."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    if sys.stderr is None:
        sys.stderr = io.TextIOWrapper(io.FileIO(2, "w", closefd=False), errors="replace")


def exit_with_parent() -> None:
    """Has the kernel kill this process when the thread that started it exits, even inside a blocking call."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL):
        raise OSError(ctypes.get_errno(), "prctl failed")
    if os.getppid() != int(os.environ[_PARENT]):  # the parent exited before prctl
        sys.exit(1)
