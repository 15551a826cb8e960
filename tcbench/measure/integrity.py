"""Detects an implementation that replaces the functions that time, check or summarize it."""

import sys
from collections.abc import Callable
from operator import attrgetter, call, is_
from types import CodeType, FunctionType, ModuleType
from typing import Any

_GUARDED_PACKAGES = ("tcbench", "pyperf", "__main__")
_GUARDED_MODULES = ("time", "statistics", "numpy", "cupy")
_get_code = attrgetter("__code__")


class FunctionGuard:
    def __init__(self) -> None:
        self._module_names: set[str] = set()
        self._attributes: list[tuple[Any, str, Any]] = []
        # Flat lists, so that the comparison runs in C.
        self._getters: list[Callable[[str], Any]] = []
        self._names: list[str] = []
        self._values: list[Any] = []
        self._functions: list[FunctionType] = []
        self._codes: list[CodeType] = []
        self.record_new_modules()

    def record_new_modules(self) -> None:
        """Records the functions and classes of the guarded modules loaded since the last call."""
        self.undo_patches()
        names = {
            name
            for name in sys.modules.keys() - self._module_names
            if name in _GUARDED_MODULES or name.partition(".")[0] in _GUARDED_PACKAGES
        }
        self._module_names |= sys.modules.keys()
        if not names:
            return
        modules = [sys.modules[name] for name in names]
        # `isinstance` would read `__class__`, which loads a lazy module: `cupy.testing` imports pytest.
        classes = [
            value
            for module in modules
            for value in vars(module).values()
            if issubclass(type(value), type) and value.__module__ == module.__name__ not in _GUARDED_MODULES
        ]
        self._attributes += [
            (owner, name, value)
            for owner in (*modules, *classes)
            for name, value in vars(owner).items()
            if callable(value) or issubclass(type(value), property | ModuleType)
        ]
        self._getters = [vars(owner).get for owner, _, _ in self._attributes]
        self._names = [name for _, name, _ in self._attributes]
        self._values = [value for _, _, value in self._attributes]
        self._functions = list({value for value in self._values if type(value) is FunctionType})
        self._codes = list(map(_get_code, self._functions))

    def undo_patches(self) -> list[str]:
        """Restores each recorded function that was replaced or given other code, and returns their names."""
        if all(map(is_, map(call, self._getters, self._names), self._values)) and all(
            map(is_, map(_get_code, self._functions), self._codes)
        ):
            return []
        patched = []
        for owner, name, value in self._attributes:
            if vars(owner).get(name) is not value:
                setattr(owner, name, value)
                patched.append(f"{owner.__name__}.{name}")
        for function, code in zip(self._functions, self._codes, strict=True):
            if function.__code__ is not code:
                function.__code__ = code
                patched.append(f"{function.__module__}.{function.__qualname__}")
        return patched
