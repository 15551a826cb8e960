"""Measures and caches the GPU's peak bandwidth and throughput, and derives a problem's roofline time."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from statistics import median

import cupy
import numpy as np

from tcbench.common.cache import compute_digest, get_cache_directory, write_atomically
from tcbench.common.dtypes import DataType
from tcbench.common.errors import VerificationError
from tcbench.core.implementation import Call
from tcbench.core.problem import Problem
from tcbench.cuda.compiler import start_compiling
from tcbench.cuda.convert import convert_array
from tcbench.cuda.device import Gpu, get_free_bytes
from tcbench.cuda.kernel import Kernel
from tcbench.measure.device_timer import EMPTY, READ_ALL, STREAMED_BYTES_PER_BLOCK, DeviceTimer
from tcbench.measure.nvml import Monitor
from tcbench.measure.peaks import PeakKernel, list_peak_kernels
from tcbench.version import __version__

_COPY_ALL = Kernel("harness/memory.cu", "copy_all")
_STREAMED_BYTES = 2**30
_PEAK_SECONDS = 1e-3
_PILOT_ROUNDS = 64
_MAX_SHARE_OF_PEAK = 1.5
_NEWEST_MEASURED_CAPABILITY = 90  # later GPUs have faster instructions than the peak kernels use


class Peaks:
    """ "read" and "copy" are in bytes per second, "launch" is in seconds, and the others in operations per
    second.
    """

    def __init__(self, gpu: Gpu, timer: DeviceTimer, monitor: Monitor, identity: str) -> None:
        self._gpu, self._timer, self._monitor = gpu, timer, monitor
        self._measurements: dict[str, Callable[[], float]] = {
            "read": partial(self._measure_bandwidth, copies=False),
            "copy": partial(self._measure_bandwidth, copies=True),
            "launch": lambda: self._measure_seconds(lambda: EMPTY.launch(1)),
            **{
                name: partial(self._measure_throughput, peak) for name, peak in list_peak_kernels(gpu).items()
            },
        }
        self._path = (
            get_cache_directory() / f"peaks-{compute_digest(identity, timer.name, __version__)[:32]}.json"
        )
        self._values: dict[str, float] = {}
        with suppress(OSError, ValueError, TypeError, AttributeError):  # missing or damaged: measure again
            stored = json.loads(self._path.read_bytes())
            self._values = {name: value for name, value in stored.items() if 0 < value < float("inf")}
        self._cached = dict(self._values)

    def measure_all(self) -> dict[str, float]:
        missing = [
            peak.kernel.source
            for name, peak in list_peak_kernels(self._gpu).items()
            if name not in self._values
        ]
        start_compiling(missing, self._gpu.architecture)
        return {name: self[name] for name in self._measurements}

    def compute_roofline_seconds(self, problem: Problem) -> float | None:
        """Returns None if the GPU has no instruction for the data type, or the host link is the limit."""
        arithmetic = self.compute_arithmetic_seconds(problem)
        if arithmetic is None or problem.has_host_operands:
            return None
        return max(arithmetic, problem.bytes / max(self["read"], self["copy"])) + self["launch"]

    def compute_arithmetic_seconds(self, problem: Problem) -> float | None:
        """Returns None if the GPU has no instruction for the problem's type."""
        name, operations_each = problem.arithmetic_peak
        return problem.flops * operations_each / self[name] if name in self._measurements else None

    def require_possible_time(self, problem: Problem, seconds: float) -> None:
        """Raises `VerificationError` if this GPU could not do the problem's arithmetic in `seconds`."""
        limit = problem.arithmetic_limit
        # Under TCBENCH_PLAN_FOR the peaks are those of the overridden GPU, which vendor libraries ignore.
        if not limit or self._gpu.capability > _NEWEST_MEASURED_CAPABILITY or self._gpu.real_capability:
            return
        rate, names = limit.operations / seconds, [name for name in limit.peaks if name in self._measurements]
        if rate <= _MAX_SHARE_OF_PEAK * max(self[name] for name in names):
            return
        peak = max(
            map(self._measure_peak, names)
        )  # the clocks may have been lower when the peaks were cached
        if rate > _MAX_SHARE_OF_PEAK * peak:
            raise VerificationError(
                f"{seconds * 1e6:.4g} us means {rate / 1e12:.0f} TFLOP/s, and this GPU's peak is "
                f"{peak / 1e12:.0f}: the timed span does not contain all of the work"
            )

    def __getitem__(self, name: str) -> float:
        return self._values[name] if name in self._values else self._measure_peak(name)

    def _measure_peak(self, name: str) -> float:
        was_idle = not self._monitor.count_other_processes()
        self._values[name] = self._measurements[name]()
        if was_idle and not self._monitor.count_other_processes():
            self._cached[name] = self._values[name]
            write_atomically(self._path, json.dumps(self._cached).encode())
        return self._values[name]

    def _measure_seconds(self, call: Call) -> float:
        with self._timer.use_cold_bursts():
            return median(self._timer.time(call, 1).seconds for _ in range(9))

    def _measure_bandwidth(self, copies: bool) -> float:
        blocks = min(_STREAMED_BYTES, get_free_bytes() // 4) // STREAMED_BYTES_PER_BLOCK
        source = cupy.random.default_rng(0).random(blocks * STREAMED_BYTES_PER_BLOCK // 4, dtype=np.float32)
        target = cupy.empty_like(source if copies else source[:1])
        seconds = self._measure_seconds(
            partial((_COPY_ALL if copies else READ_ALL).launch, blocks, source, target)
        )
        return float((1 + copies) * source.nbytes / seconds)

    def _measure_throughput(self, peak: PeakKernel) -> float:
        normal = cupy.random.default_rng(0).standard_normal(2**17, dtype=np.float32)
        scaled = (32 * normal).clip(-127, 127) if peak.data_type.is_integer else normal
        operands, sink = convert_array(scaled, DataType.FP32, peak.data_type), cupy.empty(1, np.float32)
        blocks = self._gpu.sm_count * peak.blocks_per_sm

        def time_rounds(rounds: int) -> float:
            time.sleep(0.05)  # lets the clock recover from earlier load
            address = np.uint64(operands.data.ptr)
            return self._measure_seconds(partial(peak.kernel.launch, blocks, address, sink, np.int32(rounds)))

        rounds = max(_PILOT_ROUNDS, int(_PILOT_ROUNDS * _PEAK_SECONDS / time_rounds(_PILOT_ROUNDS)))
        return blocks * rounds * peak.operations_per_round / time_rounds(rounds)
