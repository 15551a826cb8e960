"""`--shard I/N`: one partition of a sweep."""

import re
from collections.abc import Sequence
from typing import NamedTuple, override

from tcbench.common.errors import UsageError
from tcbench.core.implementation import Case


class Shard(NamedTuple):
    number: int  # 1-based
    total: int

    @override
    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def select_cases(self, cases: Sequence[Case]) -> list[Case]:
        """Assigns problems round-robin, so a problem's cases share one GPU and each shard has mixed sizes."""
        problems = list(dict.fromkeys(case.problem for case in cases))
        if not (selected := set(problems[self.number - 1 :: self.total])):
            raise UsageError(
                f"shard {self} has nothing to run: N must be at most {len(problems)} for this sweep"
            )
        return [case for case in cases if case.problem in selected]


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"{text!r} is not I/N with I from 1 to N, such as 2/4")
    return Shard(int(match[1]), int(match[2]))
