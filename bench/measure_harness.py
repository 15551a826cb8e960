"""Measures the harness against its own targets: `python bench/measure_harness.py OUT.json`."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median
from time import perf_counter

import numpy as np

from tcbench.catalog import Selection, select_cases
from tcbench.core.implementation import Arrays, Case, Implementation
from tcbench.core.settings import Settings
from tcbench.cuda.kernel import Kernel
from tcbench.families.gemm.problem import TRANSPOSITIONS, Gemm
from tcbench.gemm.precisions import SGEMM
from tcbench.measure.environment import GpuEnvironment
from tcbench.measure.supervisor import Supervisor
from tcbench.version import __version__

SPIN = Kernel("harness/spin.cu", "spin")


def measure_seconds_per_case(supervisor: Supervisor, padding: int = 0) -> dict[str, float]:
    """Only two implementations share each problem's references, and the worker is already running.

    A different `padding` of C creates new problems, which are planned again but use the same kernels.
    """
    wall_times = {}
    for size in (96, 128, 1024, 4096):  # the first size only loads the libraries
        problems = [Gemm(size, size, size, trans, ldc=size + padding) for trans in TRANSPOSITIONS]
        cases = select_cases(Selection(filter="/(tcbench|cublas_best)/", problems=problems))
        start = perf_counter()
        assert all(result.status == "ok" for result in supervisor.measure(cases))
        wall_times[f"{size}^3"] = (perf_counter() - start) / len(cases)
    del wall_times["96^3"]
    return wall_times


def prepare_numpy_matmul(problem: Gemm, arrays: Arrays) -> Callable[[], object]:
    return partial(np.matmul, arrays.a, arrays.b, out=arrays.c)


def measure_openblas_to_numpy_ratios() -> dict[str, float]:
    """Both use every core, so a single call is sensitive to scheduling. Many repetitions are interleaved."""
    ratios = {}
    for size, repetition_count in ((1024, 201), (2048, 101), (4096, 41)):
        problem = Gemm(size, size, size, precision=SGEMM)
        cases = select_cases(Selection(filter="/openblas/", problems=[problem]))
        cases.append(Case(problem, Implementation("numpy", (), prepare_numpy_matmul, "cpu")))
        with Supervisor(Settings(cpu_budget=1e12, repetitions=repetition_count, shuffle=True)) as supervisor:
            openblas_result, numpy_result = supervisor.measure(cases)
        ratios[f"{size}^3"] = openblas_result.seconds / numpy_result.seconds
    return ratios


def measure_timer_errors(environment: GpuEnvironment) -> dict[str, float]:
    """Returns the timer error in microseconds per spin duration, relative to a kernel that does not spin."""

    def measure_spin_us(microseconds: int) -> float:
        call = partial(SPIN.launch, 1, np.uint64(1000 * microseconds))
        return 1e6 * median(environment.timer.time(call, 5).seconds for _ in range(9))

    return {
        str(duration_us): measure_spin_us(duration_us) - measure_spin_us(0) - duration_us
        for duration_us in (2, 5, 20, 200, 2000)
    }


def measure_host_times_us(environment: GpuEnvironment) -> dict[str, dict[str, float]]:
    import tcbench

    def measure_call_us(call: Callable[[], object]) -> float:
        environment.synchronize()
        start = perf_counter()
        for _ in range(50):  # too few to fill the launch queue
            call()
        return 1e6 * (perf_counter() - start) / 50

    host_times_us = {}
    for dtype, size in (("float16", 512), ("float16", 1023), ("float32", 1024)):
        a, b = environment.cupy.ones((2, size, size), dtype)
        calls = {"tcbench": partial(tcbench.matmul, a, b), "cupy": partial(environment.cupy.matmul, a, b)}
        samples = [{name: measure_call_us(call) for name, call in calls.items()} for _ in range(11)]
        host_times_us[f"{dtype} {size}^3"] = {
            name: mean(sorted(sample[name] for sample in samples)[:5]) for name in calls
        }
    return host_times_us


def main(output_path: str) -> None:
    # Fills the kernel cache on disk.
    with Supervisor(Settings(require_gpu=True, repetitions=1, iterations=1)) as supervisor:
        measure_seconds_per_case(supervisor)
    with Supervisor(Settings(require_gpu=True)) as supervisor:
        measurements: dict[str, object] = {
            "gpu": supervisor.machine.gpu["gpu"],
            "library_version": f"tcbench {__version__}",
            "seconds_a_first_case": measure_seconds_per_case(supervisor),
            "seconds_a_case": measure_seconds_per_case(supervisor, padding=64),
        }
    measurements["openblas_over_numpy"] = measure_openblas_to_numpy_ratios()
    # Before CUPTI is started, since it slows every launch.
    measurements["host_microseconds"] = measure_host_times_us(GpuEnvironment(Settings(timer="events")))
    measurements["timer_error_microseconds"] = measure_timer_errors(GpuEnvironment(Settings()))
    Path(output_path).write_text(json.dumps(measurements, indent=2) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
