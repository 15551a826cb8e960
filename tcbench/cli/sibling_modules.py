"""Resolves the imports of a `--load` file: libraries first, then its own directory, then `sys.path`.

Each directory has its own instances of these modules. `sys.modules` holds those of the active directory.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import override

from tcbench.common.libraries import get_module_file, is_library_file, list_library_directories
from tcbench.common.source_files import record_module_file


class _SourceLoader(SourceFileLoader):
    """Ignores cached bytecode, which can miss an edit that is saved within the same second."""

    @override
    def get_code(self, fullname: str) -> CodeType:
        content = self.get_data(self.path)
        record_module_file(Path(self.path), content)
        return compile(content, self.path, "exec", dont_inherit=True)


class _SiblingFinder:
    def __init__(self) -> None:
        self._active_file: Path | None = None
        self._active_directory = ""
        self._active_names: set[str] = set()
        self._inactive_modules: dict[str, dict[str, ModuleType]] = {}

    def activate_siblings(self, file: Path) -> None:
        """Runs before every call of the user's code, timed calls included, so it must be cheap."""
        if file is self._active_file:
            return
        self._active_file, directory = file, str(file).rpartition("/")[0] or "/"
        if directory == self._active_directory:
            return
        if directory not in self._inactive_modules:
            self._add_directory(directory)
        if self._active_directory:
            self._inactive_modules[self._active_directory] = self._remove_active_modules()
        modules = self._inactive_modules[directory]
        sys.modules.update(modules)
        self._active_directory, self._active_names = directory, set(modules)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None:
            if name.partition(".")[0] not in self._active_names:
                return None
            spec = PathFinder.find_spec(name, path)
        elif not any(_find_sibling(name, directory) for directory in self._inactive_modules):
            return None
        elif library := PathFinder.find_spec(name, list_library_directories()):
            return library
        else:
            spec = _find_sibling(name, self._active_directory) or PathFinder.find_spec(name)
        self._active_names.add(name)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _SourceLoader(name, spec.origin)
        return spec

    def _add_directory(self, directory: str) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        if directory not in sys.path:
            sys.path.append(directory)  # for child processes and for files in other directories
        self._inactive_modules[directory] = {}
        # A module that another directory's file imported from elsewhere must not shadow a sibling.
        shadowing = {name for name in list(sys.modules) if _is_shadowing_sibling(name, directory)}
        self._active_names.update(name for name in sys.modules if name.partition(".")[0] in shadowing)

    def _remove_active_modules(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in self._active_names if name in sys.modules}


def _find_sibling(name: str, directory: str) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, [directory])
    if spec is None or spec.loader is not None:
        return spec
    # A namespace package. Its default search path would be recomputed from sys.path.
    package_directory = Path(directory, name)
    spec.submodule_search_locations = [str(package_directory)]
    return spec if any(package_directory.rglob("*.py")) else None


def _is_shadowing_sibling(name: str, directory: str) -> bool:
    if "." in name or name in ("__main__", *sys.builtin_module_names) or not _find_sibling(name, directory):
        return False
    if file := get_module_file(sys.modules[name]):
        return not is_library_file(Path(file).resolve())
    return PathFinder.find_spec(name, list_library_directories()) is None


activate_siblings = _SiblingFinder().activate_siblings
