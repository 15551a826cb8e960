"""What a timer returns, what it does around each call, and the host's timer."""

from collections.abc import Iterable
from statistics import fmean
from time import perf_counter
from typing import NamedTuple, Protocol

from tcbench.common.dtypes import Array
from tcbench.core.implementation import Call

# By call duration in seconds: the calls that wake threads and refill caches at the start of a batch.
_WARMUP_COUNTS = ((100e-6, 4), (0.02, 1))


class Timing(NamedTuple):
    """Means over the calls, in seconds."""

    seconds: float
    host_seconds: float
    wall_seconds: float  # a complete sample, with its check, eviction and cooldown
    sm_clock_mhz: float | None = None
    throttle_reasons: frozenset[str] = frozenset()
    launches: int | None = None
    active_seconds: float | None = None  # without the gaps between launches


class CallHooks:
    """Untimed steps around a call, which by default do nothing.

    From `stage_inputs` to `capture_outputs`, all GPU work outside the timer's stream counts as the call's.
    """

    def generate_inputs(self) -> None:
        """Chooses the next call's values, which the call cannot see yet."""

    def stage_inputs(self) -> None:
        """Writes them to the operands."""

    def capture_outputs(self, returned: object) -> None:
        """Reads the outputs, so that later writes cannot correct them."""

    def verify_outputs(self) -> None:
        """Raises if what was captured is incorrect."""

    def run_host_calls(self, call: Call, max_count: int) -> None:
        """Makes from 1 to `max_count` calls with the steps above, as nearly back to back as possible."""
        self.generate_inputs()
        self.stage_inputs()
        self.capture_outputs(call())
        self.verify_outputs()

    def list_operand_storage(self) -> Iterable[Array]:
        """The bytes that a warm cache holds."""
        return ()

    def restore_updated(self) -> bool:
        """Between back-to-back calls, on the current stream. Returns whether there is any to restore."""
        return False


NO_HOOKS = CallHooks()


class Timer(Protocol):
    def time(self, call: Call, iterations: int, hooks: CallHooks = NO_HOOKS) -> Timing: ...

    def run_once(self, call: Call, hooks: CallHooks) -> float:
        """Takes one sample, which the call cannot tell from those of `time`, and returns its seconds."""


class HostTimer:
    """One timer serves one case, since it keeps the duration of the last call."""

    def __init__(self) -> None:
        self._last_seconds = 0.0

    def time(self, call: Call, iterations: int, hooks: CallHooks = NO_HOOKS) -> Timing:
        began, call_count = perf_counter(), 0
        samples: list[float] = []
        while remaining := iterations - len(samples):
            warmup_count = next((count for limit, count in _WARMUP_COUNTS if self._last_seconds < limit), 0)
            batch = self._run_batch(call, remaining + warmup_count if warmup_count else 1, hooks)
            # Where the hooks cannot batch calls, only the very first is discarded.
            samples += batch[min(warmup_count, len(batch) - bool(call_count)) :]
            call_count += len(batch)
        return Timing(fmean(samples), fmean(samples), (perf_counter() - began) / call_count)

    def run_once(self, call: Call, hooks: CallHooks) -> float:
        return self._run_batch(call, 1, hooks)[0]

    def _run_batch(self, call: Call, max_count: int, hooks: CallHooks) -> list[float]:
        durations = []

        def time_call() -> object:
            start = perf_counter()
            returned = call()
            durations.append(perf_counter() - start)
            return returned

        hooks.run_host_calls(time_call, max_count)
        self._last_seconds = durations[-1]
        return durations
