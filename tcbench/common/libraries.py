"""Distinguishes installed libraries from the user's own code."""

import os
import sys
import sysconfig
from functools import cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parent.parent


def list_library_directories() -> list[str]:
    """The entries of `sys.path` that hold the standard library or installed packages."""
    return [entry for entry in sys.path if isinstance(entry, str) and _is_library_directory(entry)]


@cache
def is_library_file(path: Path) -> bool:
    """Whether the resolved `path` belongs to tcbench, the standard library or an installed package."""
    directories = [PACKAGE_DIRECTORY, *(Path(entry).resolve() for entry in list_library_directories())]
    return any(map(path.is_relative_to, directories))


def get_module_file(module: object) -> str | None:
    """Bypasses the module's attribute hooks, which in a lazy module would import it."""
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    return file if isinstance(file, str) else None


@cache
def _is_library_directory(entry: str) -> bool:
    directory = Path(os.path.realpath(entry))
    return (
        directory.name in ("site-packages", "dist-packages")
        or directory.is_relative_to(os.path.realpath(sysconfig.get_path("stdlib")))
        or directory.name == "lib-dynload"
        or any(directory.glob("*.dist-info"))  # pip install --target
    )
