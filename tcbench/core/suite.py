"""A concatenation of sweeps."""

from collections.abc import Iterator
from itertools import chain

from tcbench.core.family import Sweep
from tcbench.core.problem import Problem


class Suite:
    """Yields the problems of each sweep, in order."""

    def __init__(self, *sweeps: Sweep) -> None:
        self._sweeps = sweeps

    def __iter__(self) -> Iterator[Problem]:
        return chain.from_iterable(self._sweeps)
