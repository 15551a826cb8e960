"""Takes samples on the GPU: with a cold or warm cache, in bursts or under sustained load."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import fmean
from time import perf_counter

import cupy
import numpy as np

from tcbench.common.errors import MachineError
from tcbench.common.log import create_logger
from tcbench.core.implementation import Call
from tcbench.core.settings import Settings
from tcbench.cuda.device import get_current_gpu
from tcbench.cuda.kernel import Kernel
from tcbench.measure.clocks import BLOCKING_KERNEL, CuptiClock, DeviceSample, EventClock
from tcbench.measure.nvml import Monitor
from tcbench.measure.timer import NO_HOOKS, CallHooks, Timing

EMPTY = Kernel("harness/timing.cu", "empty")
READ_ALL = Kernel("harness/memory.cu", "read_all")
STREAMED_BYTES_PER_BLOCK = 16 * 1024

_EVICTION_SIZE = 2.5  # times L2
_MAX_BLOCKING_NS = 2_000_000
_COOLDOWN_RATIO = 0.75  # times the call's duration; keeps the mean power of tensor-core work under the cap
_CHECK_COOLDOWN_SHARE = 0.5  # a check streams memory, at under half the power cap
_MIN_COOLDOWN_SECONDS = 50e-6  # which a sample's own pauses already provide
_LOAD_WINDOW_SECONDS = 0.1
_MAX_LOAD_WINDOWS = 30
_CLOCK_TOLERANCE = 0.02
_SAMPLES_PER_COLLECTION = 1000

synchronize = cupy.cuda.runtime.deviceSynchronize


class DeviceTimer:
    def __init__(self, settings: Settings, monitor: Monitor) -> None:
        self._cold, self._sustained = settings.cache == "cold", settings.sustained
        self._monitor = monitor
        eviction_blocks = int(_EVICTION_SIZE * get_current_gpu().l2_bytes / STREAMED_BYTES_PER_BLOCK)
        self._eviction = cupy.zeros(eviction_blocks * STREAMED_BYTES_PER_BLOCK, np.uint8)
        self._ticket = np.frombuffer(cupy.cuda.alloc_pinned_memory(8), np.uint64, 1)
        self._ticket[0] = 0
        self._ticket_address = np.uint64(self._ticket.ctypes.data)
        self.stream = cupy.cuda.Stream(non_blocking=True)  # for all untimed work
        self._clock: CuptiClock | EventClock = EventClock()
        if settings.timer == "cupti":
            self._start_cupti(settings)
        self.name = self._clock.name

    def _start_cupti(self, settings: Settings) -> None:
        for kernel in (EMPTY, READ_ALL):  # a failure to compile is not CUPTI's
            kernel.load()
        self._clock = CuptiClock(self.stream)
        try:
            self.run_once(lambda: EMPTY.launch(1))
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            if not _is_under_profiler(reason):
                raise MachineError(
                    f"CUPTI does not work ({reason}): reinstall cupti-python and nvidia-cuda-cupti, or pass "
                    "--timer events, which reads about 3 us long"
                ) from error
            create_logger(settings.log_level).warning(
                "a profiler holds CUPTI: timing with events", why=reason
            )
            self._clock = EventClock()

    @contextmanager
    def use_cold_bursts(self) -> Iterator[None]:
        """Overrides the run's cache and power modes, for a measurement that must not depend on them."""
        modes, (self._cold, self._sustained) = (self._cold, self._sustained), (True, False)
        try:
            yield
        finally:
            self._cold, self._sustained = modes

    def time(self, call: Call, iterations: int, hooks: CallHooks = NO_HOOKS) -> Timing:
        if self._sustained:
            self._load_until_settled(call, hooks)
        samples: list[DeviceSample] = []
        host_seconds = wall_seconds = 0.0
        for done in range(0, iterations, _SAMPLES_PER_COLLECTION):
            count = min(_SAMPLES_PER_COLLECTION, iterations - done)
            # The first sample is dropped where the last case's cached code and data would show in it.
            collected, host_total, wall_total = self._collect_samples(
                call, count, hooks, count > 1 or not self._cold
            )
            samples += collected
            host_seconds, wall_seconds = host_seconds + host_total, wall_seconds + wall_total
        launches = samples[-1].launches
        return Timing(
            fmean(sample.seconds for sample in samples),
            host_seconds / iterations,
            wall_seconds / iterations,
            self._monitor.read_sm_clock_mhz(),
            frozenset(self._monitor.read_throttle_reasons()),
            launches,
            fmean(sample.active_seconds or 0 for sample in samples) if launches and launches > 1 else None,
        )

    def run_once(self, call: Call, hooks: CallHooks = NO_HOOKS) -> float:
        return self._collect_samples(call, 1, hooks, discards_first=False)[0][0].seconds

    def _collect_samples(
        self, call: Call, count: int, hooks: CallHooks, discards_first: bool
    ) -> tuple[list[DeviceSample], float, float]:
        """Returns `count` samples, with their total host and wall time."""
        self._clock.reset()
        try:
            if discards_first:
                self._take_sample(call, hooks)
            began = perf_counter()
            host_seconds = sum(self._take_sample(call, hooks) for _ in range(count))
            wall_seconds = perf_counter() - began
        except Exception:
            with suppress(Exception):
                self._clock.read_samples()  # stops tracing
            raise
        samples = self._clock.read_samples()[discards_first:]
        if len(samples) != count:
            raise RuntimeError(
                f"the timer saw {len(samples)} of {count} samples: does the call use a profiler?"
            )
        return samples, host_seconds, wall_seconds

    def _take_sample(self, call: Call, hooks: CallHooks) -> float:
        """Returns the host's time in the call."""
        hooks.generate_inputs()
        self._clock.begin_sample()
        hooks.stage_inputs()
        with self.stream:
            # Reading leaves no dirty lines for the call to write back.
            for storage in [self._eviction] if self._cold else hooks.list_operand_storage():
                READ_ALL.launch(storage.size // STREAMED_BYTES_PER_BLOCK, storage, self._eviction)
        synchronize()  # or work on a side stream would start during the eviction
        ticket = self._ticket[0] + 1
        BLOCKING_KERNEL.launch(1, self._ticket_address, ticket, np.uint64(_MAX_BLOCKING_NS))
        try:
            self._clock.before_call()
            start = perf_counter()
            returned = call()
            queued = perf_counter()
            self._clock.after_call()
        finally:
            self._ticket[0] = ticket
        synchronize()
        ended = perf_counter()
        hooks.capture_outputs(returned)
        self._clock.end_sample()
        hooks.verify_outputs()
        cooldown = _COOLDOWN_RATIO * (ended - queued) - _CHECK_COOLDOWN_SHARE * (perf_counter() - ended)
        if not self._sustained and cooldown > _MIN_COOLDOWN_SECONDS:
            time.sleep(cooldown - _MIN_COOLDOWN_SECONDS)
        return queued - start

    def _load_until_settled(self, call: Call, hooks: CallHooks) -> None:
        """The calls run back to back on the same values, and the last one's outputs are checked."""
        hooks.generate_inputs()
        hooks.stage_inputs()
        synchronize()
        previous_clock = 0.0
        for _ in range(_MAX_LOAD_WINDOWS):
            calls, end = 1, perf_counter() + _LOAD_WINDOW_SECONDS
            while (start := perf_counter()) < end:
                for _ in range(calls):
                    hooks.restore_updated()
                    returned = call()
                synchronize()
                if perf_counter() - start < _LOAD_WINDOW_SECONDS / 10:
                    calls *= 2
            clock = self._monitor.read_sm_clock_mhz() or 0.0
            if abs(clock - previous_clock) <= _CLOCK_TOLERANCE * clock:
                break
            previous_clock = clock
        if hooks.restore_updated():  # in the loop, that races with a call on a side stream
            synchronize()
            returned = call()
            synchronize()
        hooks.capture_outputs(returned)
        hooks.verify_outputs()


def _is_under_profiler(failure_reason: str) -> bool:
    """Nsight and compute-sanitizer inject a library through variables such as CUDA_INJECTION64_PATH."""
    is_injected = any(name.startswith(("CUDA_", "NV_")) and "INJECTION" in name for name in os.environ)
    return is_injected or "MULTIPLE_SUBSCRIBERS" in failure_reason
