"""Measures the error rates of `tcbench compare`'s defaults: `python bench/measure_gate.py OUT.json`.

Each run has its own worker process. Every ordered pair of runs is compared, so verdicts share runs and
are not independent. Two implementations spin briefly. In the slowed runs they spin longer, by 5% of their
time in the first runs: `delayed` in its single kernel, and `two_launches` in a kernel after cuBLAS's.
"""

import json
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import permutations
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import numpy as np

import tcbench
from tcbench.common.sizes import VECTOR_BYTES
from tcbench.core.implementation import Arrays, Call
from tcbench.core.problem import Problem
from tcbench.cuda.device import get_current_gpu
from tcbench.cuda.kernel import Kernel
from tcbench.families.gemm.problem import Gemm
from tcbench.reporting.comparison import Change, Gate, Verdict, compare_runs
from tcbench.reporting.result_files import Run, read_run

SLOWDOWN = 0.05
IS_SLOWED = (False, False, True, True, False, True)  # per run
MIN_RUNS = 3
TIME_BUDGET_SECONDS = 55.0  # runs that would exceed it are omitted
BASE_DELAY_SECONDS = 0.5e-6
GEMM_PROBLEMS = [
    *(Gemm(size, size, size) for size in (128, 256, 512, 1023, 1024, 2048, 4096)),
    *(Gemm(*sizes) for sizes in ((1, 4096, 4096), (16, 4096, 4096), (64, 4096, 14336))),
    *(Gemm(*sizes) for sizes in ((384, 768, 768), (4096, 1024, 256))),
]
COPY_PROBLEMS = [tcbench.tensor_problem("copy", 2**power, 1024, "fp32") for power in range(5, 17)]
DELAYED_IMPLEMENTATIONS = ("delayed", "two_launches")
_COPY_THREADS, _COPY_BLOCKS_PER_SM = 256, 4


def prepare_delayed_copy(extra_seconds: Mapping[str, float], problem: Problem, arrays: Arrays) -> Call:
    kernel = tcbench.CudaKernel(Path(__file__).with_name("delayed_copy.cu"), "delayed_copy")
    vector_count = arrays.a.nbytes // VECTOR_BYTES
    block_count = min(vector_count // _COPY_THREADS, _COPY_BLOCKS_PER_SM * get_current_gpu().sm_count)
    arguments = arrays.a, arrays.out, np.int64(vector_count), compute_delay_ns(problem, extra_seconds)
    return partial(kernel.launch, block_count, _COPY_THREADS, *arguments)


def prepare_two_launches(extra_seconds: Mapping[str, float], problem: Gemm, arrays: Arrays) -> Call:
    from tcbench.families.gemm.cublas import bind_default_call

    launch_gemm = bind_default_call(problem.layout, problem.bind(arrays))
    launch_spin = partial(
        Kernel("harness/spin.cu", "spin").launch, 1, compute_delay_ns(problem, extra_seconds)
    )
    return lambda: (launch_gemm(), launch_spin())


def compute_delay_ns(problem: Problem, extra_seconds: Mapping[str, float]) -> np.uint64:
    """`extra_seconds` is keyed by problem description."""
    return np.uint64(round(1e9 * (BASE_DELAY_SECONDS + extra_seconds.get(problem.description, 0))))


def get_implementation_name(name: str) -> str:
    return name.split("/")[1]


def measure_run(path: Path, extra_seconds: Mapping[str, float]) -> Run:
    tcbench.implements("COPY", name="delayed")(partial(prepare_delayed_copy, extra_seconds))
    tcbench.implements("HGEMM", name="two_launches")(partial(prepare_two_launches, extra_seconds))
    case_filter = f"/({'|'.join(('tcbench', 'cublas_best', *DELAYED_IMPLEMENTATIONS))})/"
    for result in tcbench.run(
        case_filter, problems=GEMM_PROBLEMS + COPY_PROBLEMS, baseline=False, out=path, require_gpu=True
    ):
        if result.status != "ok":
            sys.exit(f"{result.name}: {result.message}")
    return read_run(path)


def compute_extra_seconds(runs: Sequence[Run]) -> dict[str, float]:
    return {
        "/".join(name.split("/")[2:-1]): SLOWDOWN * median(run.cases[name].seconds for run in runs)
        for name in runs[0].cases
        if get_implementation_name(name) in DELAYED_IMPLEMENTATIONS
    }


def measure_runs(directory: Path) -> list[Run]:
    runs: list[Run] = []
    deadline, last_duration = time.monotonic() + TIME_BUDGET_SECONDS, 0.0
    for index, is_slowed in enumerate(IS_SLOWED):
        if index >= MIN_RUNS and time.monotonic() + last_duration > deadline:
            break
        extra_seconds = compute_extra_seconds(runs[:2]) if is_slowed else {}
        start = time.monotonic()
        runs.append(measure_run(directory / f"{index}.json", extra_seconds))
        last_duration = time.monotonic() - start
    return runs


def count_detections(slowed: Sequence[Change]) -> dict[str, float]:
    return {
        "pairs": len(slowed),
        "caught": sum(change.verdict is Verdict.SLOWER for change in slowed),
        "median_ratio": median(change.ratio.value for change in slowed if change.ratio),
    }


def evaluate_gate(runs: Sequence[Run]) -> dict[str, Any]:
    unchanged: list[Change] = []
    slowed: list[Change] = []
    for (old, old_is_slowed), (new, new_is_slowed) in permutations(zip(runs, IS_SLOWED, strict=False), 2):
        for change in compare_runs(old, new, Gate()).changes:
            if (
                get_implementation_name(change.name) not in DELAYED_IMPLEMENTATIONS
                or old_is_slowed == new_is_slowed
            ):
                unchanged.append(change)
            elif new_is_slowed:
                slowed.append(change)
    false_positives = [change for change in unchanged if change.verdict.is_failure]
    false_negatives = [change for change in slowed if change.verdict is not Verdict.SLOWER]
    differences = [abs(change.ratio.value - 1) for change in unchanged if change.ratio]
    return {
        "gpu": runs[0].context["gpu"],
        "library_version": runs[0].context["library_version"],
        "gate": asdict(Gate()),
        "runs": len(runs),
        "unchanged": len(unchanged),
        "unchanged_flagged": len(false_positives),
        "unchanged_difference_p95": quantiles(differences, n=20)[-1],
        "slowed": {
            implementation: count_detections(
                [change for change in slowed if get_implementation_name(change.name) == implementation]
            )
            for implementation in DELAYED_IMPLEMENTATIONS
        },
        "mistakes": [
            f"{change.verdict}: {change.name} {change.ratio.value:.3f}"
            for change in false_positives + false_negatives
            if change.ratio
        ],
    }


def main(output_path: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        counts = evaluate_gate(measure_runs(Path(directory)))
    output_path.write_text(json.dumps(counts, indent=2) + "\n")
    print({key: value for key, value in counts.items() if key != "mistakes"})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python bench/measure_gate.py OUT.json")
    main(Path(sys.argv[1]))
