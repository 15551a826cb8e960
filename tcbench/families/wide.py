"""The `wide` suite: seeded random problems of every family, both very small and very large."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tcbench.core.family import FamilyGroup
from tcbench.core.problem import Problem

# Selects the `tcbench` implementation in the families that have one, and the vendor's in the others.
CASE_FILTER = r"/tcbench/|^(?!CONV|REDUCTION|PREFIXSUM)\w+/(cudnn|cupy|memcpy)/"


@dataclass(frozen=True)
class WideSweep:
    """The groups share one random sequence, so a group's sizes depend on the groups before it."""

    groups: Sequence[FamilyGroup]
    seed: int = 0

    def __iter__(self) -> Iterator[Problem]:
        rng = random.Random(self.seed)

        def sample_size(minimum: int, maximum: int, multiple: int = 1) -> int:
            # Only `random()` has a sequence that is stable across Python versions.
            return multiple * round((minimum + rng.random() * (maximum - minimum)) / multiple)

        for group in self.groups:
            if group.generate_wide_problems:
                yield from group.generate_wide_problems(sample_size)
