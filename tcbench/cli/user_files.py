"""`--load`: executes a user's file in the parent to list its implementations, and in the worker to run them.

The worker receives only the path: kernels and tensors cannot be pickled, and Triton reads the source file.
"""

import re
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from tcbench.cli.sibling_modules import activate_siblings
from tcbench.common.cache import compute_digest
from tcbench.common.errors import Unsupported, UsageError
from tcbench.common.source_files import record_module_file
from tcbench.common.suggestions import format_suggestion
from tcbench.core.implementation import Arrays, Call, Implementation, Prepared, registry
from tcbench.core.problem import Problem
from tcbench.cuda.compiler import CompileError
from tcbench.reporting.format import collapse_lines

type _Key = tuple[str, str]  # family, implementation


class UserCodeError(Exception):
    """The message starts with the file and the line."""


def load_files(paths: Iterable[Path]) -> str:
    """Registers the files' implementations, and returns a filter that matches only their cases."""
    families = list(registry)
    prefixes = []
    for path in dict.fromkeys(path.resolve() for path in paths):
        if not (implementations := _load_implementations(path)):
            raise UsageError(
                f"{path} registers no implementation: decorate a function with @tcbench.implements"
            )
        for (family, name), implementation in implementations.items():
            if family not in families:
                hint = format_suggestion(family, families, "the families are")
                raise UsageError(f"{path}: {name} implements the unknown family {family!r}{hint}")
            registry[family][name] = _make_proxy(implementation, path, (family, name))
            prefixes.append(re.escape(f"{family}/{name}/"))
    return f"^({'|'.join(prefixes)})"


def get_loaded_path(implementation: Implementation) -> Path | None:
    """Returns the `--load` file that registered `implementation`, or None."""
    prepare = implementation.prepare
    return prepare.args[0] if isinstance(prepare, partial) and prepare.func is _prepare else None


def _make_proxy(implementation: Implementation, path: Path, key: _Key) -> Implementation:
    """Returns a picklable `implementation` that refers to the file only by `path`."""
    return replace(
        implementation,
        prepare=partial(_prepare, path, key),
        kernels=partial(_call_hook, path, key, "kernels") if implementation.kernels else None,
        applies=partial(_call_hook, path, key, "applies") if implementation.applies else None,
        adjust_tolerance=partial(_call_hook, path, key, "adjust_tolerance")
        if implementation.adjust_tolerance
        else None,
    )


def _prepare(path: Path, key: _Key, problem: Problem, arrays: Arrays) -> Any:
    prepared = _call_user_code(path, _load_implementations(path)[key].prepare, problem, arrays)
    if isinstance(prepared, Prepared):
        calls: dict[str, Call] = {
            label: partial(_call_user_code, path, call) for label, call in prepared.candidates.items()
        }
        return Prepared(calls)
    return partial(_call_user_code, path, prepared) if callable(prepared) else prepared


def _call_hook(path: Path, key: _Key, hook: str, *arguments: Any) -> Any:
    activate_siblings(path)
    try:
        return getattr(_load_implementations(path)[key], hook)(*arguments)
    except Exception as error:
        raise UsageError(_get_first_line(_describe_error(error, path))) from None


def _call_user_code(path: Path, function: Callable[..., Any], *arguments: Any) -> Any:
    activate_siblings(path)
    try:
        return function(*arguments)
    except (Unsupported, CompileError):
        raise
    except Exception as error:
        raise UserCodeError(_describe_error(error, path)) from error


@cache
def _load_implementations(path: Path) -> dict[_Key, Implementation]:
    before = _snapshot_registry()
    _run_as_module(path)
    return {key: each for key, each in _snapshot_registry().items() if each is not before.get(key)}


def _snapshot_registry() -> dict[_Key, Implementation]:
    return {(family, name): each for family, by_name in registry.items() for name, each in by_name.items()}


def _run_as_module(path: Path) -> None:
    """Ignores cached bytecode, which can miss an edit that is saved within the same second."""
    if path.suffix != ".py":
        raise UsageError(f"--load requires a Python file ending in .py, got {path}")
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    module = ModuleType(f"loaded_{compute_digest(str(path))[:16]}")  # the file name may be a library's
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    record_module_file(path, source)
    activate_siblings(path)
    try:
        with redirect_stdout(sys.stderr):  # standard output is for results
            exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise UsageError(_get_first_line(_describe_error(error, path))) from None


def _describe_error(error: BaseException, path: Path) -> str:
    """Prefixes `error` with the innermost line of `path` in its traceback."""
    if isinstance(error, SyntaxError) and error.filename == str(path):
        return f"{path}:{error.lineno}: {type(error).__name__}: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    line = next((f":{frame.lineno}" for frame in reversed(frames) if frame.filename == str(path)), "")
    return f"{path}{line}: {type(error).__name__}: {str(error).strip()}"


def _get_first_line(text: str) -> str:
    return collapse_lines(text.partition("\n")[0])
