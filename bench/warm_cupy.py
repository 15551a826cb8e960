"""Fills CuPy's kernel cache for the `tensor` suite on all cores: `python -m bench.warm_cupy`.

CuPy compiles each kernel at its first use, one at a time. This runs and checks a small copy of each problem,
which needs the same kernels. It times nothing.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

from tcbench.core.implementation import Arrays, registry
from tcbench.core.settings import Settings
from tcbench.families.tensor.implementations import prepare_cupy
from tcbench.families.tensor.problem import TensorProblem
from tcbench.families.tensor.suites import SUITES
from tcbench.measure.checked_calls import CheckedCalls, Inputs
from tcbench.measure.timer import HostTimer

_MAX_DIMENSION = 2048
_MAX_PROCESSES = 16  # each process creates a CUDA context


def warm_cache(problem: TensorProblem[Any]) -> str:
    """Returns an error message, or "" on success."""
    from tcbench.measure.device_buffers import DeviceBuffers

    try:
        inputs = Inputs(problem, DeviceBuffers(problem), seed=0)
        implementation = registry[problem.family]["cupy"]
        call = prepare_cupy(problem, Arrays(**inputs.buffers.get_arrays()))
        for pattern in (problem.timed_pattern, *problem.input_patterns):
            HostTimer().run_once(call, CheckedCalls(inputs, implementation, lambda: None, pattern))
    except Exception as error:
        return f"{problem.description}: {error}"
    return ""


def main() -> int:
    problems = dict.fromkeys(
        replace(problem, rows=min(problem.rows, _MAX_DIMENSION), columns=min(problem.columns, _MAX_DIMENSION))
        for problem in SUITES["tensor"]
        if isinstance(problem, TensorProblem)
    )
    with ProcessPoolExecutor(min(Settings().cpu_threads, _MAX_PROCESSES)) as pool:
        failures = list(filter(None, pool.map(warm_cache, problems)))
    print(*failures, f"{len(problems) - len(failures)} of {len(problems)} problems warmed", sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
