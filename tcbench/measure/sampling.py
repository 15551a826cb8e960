"""Samples with pyperf. It finishes one benchmark before the next, so it is called once per round."""

import math
from collections.abc import Callable
from functools import cache
from statistics import median
from typing import Any

import pyperf

from tcbench.core.result import Repetition
from tcbench.core.settings import Settings
from tcbench.measure.timer import Timing

_WALL_BUDGET_SECONDS = 2.5e-3  # of a repetition
# Where checks are slow, a short call may take longer to reach the iterations that its noise needs.
_EXTENDED_WALL_BUDGET, _MIN_ITERATIONS, _MIN_TIMED_SECONDS = 10e-3, 8, 400e-6
_SHORT_CALL_SECONDS = 100e-6
_MAX_BUDGETED_ITERATIONS = 1000


@cache
def collect_machine_metadata() -> dict[str, Any]:
    return dict(pyperf.Run([1.0], collect_metadata=True).get_metadata())


class _QuietRunner(pyperf.Runner):  # type: ignore[misc]
    def _main(self, task: Any) -> Any:
        # The base method prints, rejects a repeated name, and collects the machine's metadata on every call,
        # which would take longer than the samples.
        task.collect_metadata = lambda: dict(collect_machine_metadata())
        return task.create_run()


@cache
def _get_runner() -> Any:
    runner = _QuietRunner(values=1)
    runner.parse_args(["--in-process", "--quiet"])
    return runner


def _choose_iterations(pilot: Timing) -> int:
    budgeted = min(_WALL_BUDGET_SECONDS / pilot.wall_seconds, _MAX_BUDGETED_ITERATIONS)
    needed = min(_MIN_ITERATIONS, _MIN_TIMED_SECONDS / pilot.seconds)
    return math.ceil(max(budgeted, min(needed, _EXTENDED_WALL_BUDGET / pilot.wall_seconds)))


class Sampler:
    """Collects one case's repetitions. `time(iterations)` times that many calls."""

    def __init__(self, name: str, time: Callable[[int], Timing], settings: Settings) -> None:
        self._name, self._time, self._settings = name, time, settings
        self._iterations = 0
        self.warmups: list[tuple[int, float]] = []
        self.repetitions: list[Repetition] = []
        self.throttle_reasons: set[str] = set()

    @property
    def median_seconds(self) -> float:
        return median(repetition.seconds for repetition in self.repetitions)

    def repeat(self) -> None:
        """Takes one more repetition, and before the first, chooses the loop count and warms up."""
        runner, timings = _get_runner(), []
        runner.args.warmups = 0 if self.repetitions else self._calibrate()
        runner.args.loops = self._iterations

        def time_func(loops: int) -> float:
            timings.append(self._time(loops))
            return timings[-1].seconds * loops

        run = runner.bench_time_func(self._name, time_func)
        last = timings[-1]
        self.warmups += run.warmups
        self.repetitions.append(
            Repetition(
                self._iterations,
                run.values[0],
                last.host_seconds,
                last.sm_clock_mhz,
                last.launches,
                last.active_seconds,
            )
        )
        self.throttle_reasons |= last.throttle_reasons

    def _calibrate(self) -> int:
        """Sets the loop count, and returns the number of warm-up values."""
        settings = self._settings
        if settings.iterations and not settings.warm_up:
            self._iterations = settings.iterations
            return 0
        pilot = self._time(1)
        if pilot.seconds < _SHORT_CALL_SECONDS:
            pilot = self._time(4)  # the first sample's wall time is mostly one-time costs
        if settings.iterations:
            self._iterations = settings.iterations
        elif settings.min_time:
            self._iterations = math.ceil(settings.min_time / pilot.seconds)
        else:
            self._iterations = _choose_iterations(pilot)
        warmup_count = math.ceil(settings.min_warmup_time / (pilot.seconds * self._iterations))
        return max(1, warmup_count) if settings.warm_up else 0
