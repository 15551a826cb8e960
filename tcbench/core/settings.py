"""The measurement settings of a run."""

import math
import os
from dataclasses import dataclass, field
from typing import Literal

from tcbench.common.errors import UsageError

_CHOICES = {
    "cache": ("cold", "warm"),
    "timer": ("cupti", "events"),
    "log_level": ("debug", "info", "warning", "error"),
}
_MIN_COUNTS = {"repetitions": 1, "iterations": 1, "cpu_threads": 1, "device": 0, "seed": 0}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to measure: docs/api.md describes each field. Raises `UsageError` for an invalid value.

    Times are in seconds. Without `iterations` or `min_time`, a wall-time budget sets the loop count.
    """

    repetitions: int = 9
    iterations: int | None = None
    min_time: float | None = None
    min_warmup_time: float = 0.0
    warm_up: bool = True
    shuffle: bool = False
    cache: Literal["cold", "warm"] = "cold"
    sustained: bool = False
    timer: Literal["cupti", "events"] = "cupti"
    device: int = 0
    require_gpu: bool = False
    timeout: float = 60.0
    cpu_threads: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))
    cpu_budget: float = 5e9
    seed: int = 0
    log_level: Literal["debug", "info", "warning", "error"] = "warning"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            self._require(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")
        for name, minimum in _MIN_COUNTS.items():
            count = getattr(self, name)
            is_unset = name == "iterations" and count is None
            is_count = isinstance(count, int) and count >= minimum
            self._require(name, is_unset or is_count, f"an integer, {minimum} or more")
        for name in ("min_time", "timeout", "cpu_budget"):
            value = getattr(self, name)
            is_unset = name == "min_time" and value is None
            self._require(name, is_unset or _is_positive(value), "a positive number")
        is_time = self.min_warmup_time == 0 or _is_positive(self.min_warmup_time)
        self._require("min_warmup_time", is_time, "zero or a positive number")

    def _require(self, name: str, is_valid: bool, requirement: str) -> None:
        if not is_valid:
            raise UsageError(f"{name} must be {requirement}, not {getattr(self, name)!r}")


def _is_positive(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf
