"""Implementations of a problem, their registry, and cases."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal

from tcbench.common.dtypes import Array
from tcbench.common.errors import UsageError
from tcbench.core.problem import Expected, Problem
from tcbench.core.settings import Settings

type Call = Callable[[], object]
type ExecutionTarget = Literal["gpu", "cpu", "gpu_from_host"]


@dataclass(frozen=True)
class Prepared:
    """What `prepare` may return instead of a single call.

    The harness times several candidates on separate samples, and selects the fastest correct one. Its key
    becomes the case's label.
    """

    candidates: dict[str, Call]


class Allocated:
    """What a call returns if its library allocates the results: pairs of an output and its new array.

    The harness copies them outside the timed span, since a user would not make that copy.
    """

    def __init__(self, *pairs: tuple[Array, Array]) -> None:
        self.pairs = pairs


class Arrays(SimpleNamespace):
    """A problem's operands by name (`arrays.a`), and the run's `settings`."""

    settings: Settings


type Prepare = Callable[[Any, Arrays], Call | Prepared]
type ToleranceAdjuster = Callable[[Any, str, Expected], Expected]


@dataclass(frozen=True)
class Implementation:
    """`prepare(problem, arrays)` runs untimed and returns the call to time, or raises `Unsupported`.

    The arrays' values change between calls, so `prepare` must not keep anything derived from them.
    `place` is the execution target: "gpu" has CuPy arrays and device time, "cpu" has NumPy arrays and host
    time, and "gpu_from_host" is like "cpu" but requires a GPU.
    `kernels(problem, gpu)` lists what `prepare` will compile, so that it can be compiled in parallel.
    `applies(problem)` is false if the case is meaningless on every machine; it is then not listed.
    `adjust_tolerance(problem, pattern, expected)` widens the bounds for an inherently less exact algorithm.
    """

    name: str
    families: tuple[str, ...]
    prepare: Prepare
    place: ExecutionTarget = "gpu"
    kernels: Callable[[Any, Any], Sequence[Any]] | None = None
    applies: Callable[[Any], bool] | None = None
    adjust_tolerance: ToleranceAdjuster | None = None


@dataclass(frozen=True)
class Case:
    problem: Problem
    implementation: Implementation

    @property
    def name(self) -> str:
        return f"{self.problem.family}/{self.implementation.name}/{self.problem.description}/manual_time"


registry: dict[str, dict[str, Implementation]] = {}


def implements[FunctionT: Prepare](
    *families: str,
    name: str | None = None,
    place: ExecutionTarget = "gpu",
    kernels: Callable[[Any, Any], Sequence[Any]] | None = None,
    applies: Callable[[Any], bool] | None = None,
    adjust_tolerance: ToleranceAdjuster | None = None,
) -> Callable[[FunctionT], FunctionT]:
    """Returns a decorator that registers `prepare(problem, arrays)` as an implementation of `families`.

    `name` defaults to the function's. `Implementation` describes `place`, `kernels`, `applies` and
    `adjust_tolerance`. The decorator returns the function unchanged, and raises `UsageError` if the name is
    invalid or another module has registered it.
    """

    def register(prepare: FunctionT) -> FunctionT:
        implementation = Implementation(
            name or prepare.__name__, families, prepare, place, kernels, applies, adjust_tolerance
        )
        if not re.fullmatch(r"\w[\w.-]*", implementation.name, re.ASCII):
            raise UsageError(f"{implementation.name!r} cannot name an implementation: use letters, digits, _")
        for family in families:
            known = registry.setdefault(family, {})
            earlier = known.get(implementation.name)
            # The same module may register again, as when a notebook cell is run twice.
            if earlier and earlier.prepare.__module__ != prepare.__module__:
                raise UsageError(f"{family} already has an implementation named {implementation.name!r}")
            known[implementation.name] = implementation
        return prepare

    return register


def group_by_problem(cases: Iterable[Case]) -> dict[Problem, list[Case]]:
    grouped: dict[Problem, list[Case]] = {}
    for case in cases:
        grouped.setdefault(case.problem, []).append(case)
    return grouped


def list_cases(problem: Problem) -> list[Case]:
    """Returns a case for each registered implementation that applies to `problem`."""
    return [
        Case(problem, implementation)
        for implementation in registry.get(problem.family, {}).values()
        if implementation.applies is None or implementation.applies(problem)
    ]
