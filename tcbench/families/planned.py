"""Registers a planner of the kernel library as a benchmark implementation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from tcbench.core.implementation import Arrays, Call, Prepared, implements
from tcbench.cuda.device import Gpu, get_current_gpu
from tcbench.cuda.kernel import Kernel
from tcbench.cuda.plan import Plan


class PlannedProblem[LayoutT, BindingT](Protocol):
    @property
    def kernel_layout(self) -> LayoutT:
        """All that a planner needs to know of the problem."""

    def bind(self, arrays: Arrays) -> BindingT:
        """What a plan's `launch` takes to run on `arrays`."""


def register_planner[LayoutT, BindingT](
    name: str,
    planner: Callable[[LayoutT, Gpu], Plan[BindingT]],
    *families: str,
    applies: Callable[[Any], bool] | None = None,
) -> None:
    """The families' problems are `PlannedProblem`s. `planner` raises `Unsupported` where it has no kernel."""

    def list_kernels(problem: PlannedProblem[LayoutT, BindingT], gpu: Gpu) -> Sequence[Kernel]:
        return planner(problem.kernel_layout, gpu).kernels

    @implements(*families, name=name, kernels=list_kernels, applies=applies)
    def prepare(problem: PlannedProblem[LayoutT, BindingT], arrays: Arrays) -> Prepared:
        return Prepared(bind_plans([planner(problem.kernel_layout, get_current_gpu())], problem.bind(arrays)))


def bind_plans[BindingT](plans: Sequence[Plan[BindingT]], binding: BindingT) -> dict[str, Call]:
    """Returns each plan's call by its label."""
    return {plan.label: partial(plan.launch, binding) for plan in plans}
