"""The results of a run: for each case, and for the machine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from tcbench.core.implementation import Case


@dataclass(frozen=True)
class Repetition:
    """Means over `iterations` timed calls. `host_seconds` is the host's time in a call."""

    iterations: int
    seconds: float
    host_seconds: float
    sm_clock_mhz: float | None = None
    launches: int | None = None  # a call's kernels, copies and memsets, where CUPTI counted them
    active_seconds: float | None = (
        None  # with several launches: the call's time without the gaps between them
    )


@dataclass(frozen=True)
class Result:
    """The outcome of one case. Only status "ok" has repetitions; otherwise `message` gives the reason."""

    case: Case
    status: Literal["ok", "error", "skipped"]
    message: str = ""
    repetitions: tuple[Repetition, ...] = ()
    warmups: tuple[tuple[int, float], ...] = ()  # (iterations, mean seconds), as pyperf keeps them
    error: float = 0.0  # the error's norm over the reference's, on the seeded inputs of the timed pattern
    roofline_seconds: float | None = None
    baseline_seconds: float | None = None
    label: str = ""
    throttle_reasons: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.case.name

    @property
    def seconds(self) -> float:
        """The median time of a call. Raises `ValueError` unless the status is "ok"."""
        if not self.repetitions:
            raise ValueError(f"{self.name} has no time: {self.message}")
        return median(repetition.seconds for repetition in self.repetitions)

    @property
    def counters(self) -> dict[str, float]:
        """The counters at the median time."""
        return self.compute_counters(self.seconds)

    def compute_counters(self, seconds: float) -> dict[str, float]:
        """Returns the counters of a call that took `seconds`, omitting those that the run did not measure."""
        problem = self.case.problem
        counters = {
            "FLOPS": problem.flops / seconds,
            "bytes_per_second": problem.bytes / seconds,
            "error": self.error,
        }
        if problem.items is not None:
            counters["items_per_second"] = problem.items / seconds
        if self.roofline_seconds is not None:
            counters["roofline"] = self.roofline_seconds / seconds
        if self.baseline_seconds is not None:
            counters["speedup"] = self.baseline_seconds / seconds
        return counters


@dataclass(frozen=True)
class Machine:
    """The machine as the worker sees it. Without a usable GPU, `gpu` is empty and `no_gpu_reason` is set."""

    timer: Literal["cupti", "events", "host"]
    gpu: Mapping[str, str] = field(default_factory=dict)  # gpu, compute_capability, sm_count, driver, …
    no_gpu_reason: str = ""
    libraries: Mapping[str, str] = field(default_factory=dict)  # name: version
    pyperf_metadata: Mapping[str, str | int | float] = field(default_factory=dict)
