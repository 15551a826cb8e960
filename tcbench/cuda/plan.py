"""The result of planning an operation for one memory layout on one GPU."""

from collections.abc import Callable
from dataclasses import dataclass

from tcbench.cuda.kernel import Kernel


@dataclass(frozen=True)
class Plan[BindingT]:
    """Only `launch` needs a GPU. It takes what changes between calls, such as addresses."""

    label: str
    kernels: tuple[Kernel, ...]
    launch: Callable[[BindingT], None]
