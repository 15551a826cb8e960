"""Measures memory use and time per case over a long sweep: `measure_long_run.py OUT.json`.

Monitors the real command, including its result file, and takes a sample after each tenth of the cases.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from itertools import pairwise, product
from pathlib import Path
from time import perf_counter
from typing import Any

import psutil

from tcbench.common.sizes import ceil_div
from tcbench.reporting.result_files import read_run

GPU_IMPLEMENTATIONS = (
    *("tcbench", "cublas", "cublas_no_tensor_cores", "mma_sync", "wmma_shared", "wmma_naive"),
    *("cutlass_sm80_small", "cutlass_sm80_medium"),
)
_SAMPLE_COUNT = 10


def write_shapes(path: Path, shape_count: int) -> None:
    """The shapes are tiny, so that harness overhead dominates, and shuffled, so that size has no trend."""
    shapes = random.Random(0).sample(
        list(product(range(16, 65, 8), range(16, 65, 8), range(8, 1025, 8))), shape_count
    )
    path.write_text("M,N,K\n" + "".join(f"{m},{n},{k}\n" for m, n, k in shapes))


def get_gpu_memory_bytes(worker_pid: int) -> int | None:
    """Returns None without a GPU, and in a container, where NVML reports a different process ID."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    gpus = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    processes = (process for gpu in gpus for process in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu))
    return next((process.usedGpuMemory for process in processes if process.pid == worker_pid), None)


def sample_memory(parent: Any, case_count: int, seconds: float) -> dict[str, Any]:
    (worker,) = parent.children()
    sizes = {
        "parent_mb": parent.memory_info().rss,
        "worker_mb": worker.memory_info().rss,
        "gpu_mb": get_gpu_memory_bytes(worker.pid),
    }
    megabytes = {name: size and round(size / 1e6, 1) for name, size in sizes.items()}
    return {"cases": case_count, "seconds": round(seconds, 3), **megabytes}


def monitor_sweep(case_count: int, implementations: list[str], directory: Path) -> dict[str, Any]:
    # The extra problems keep the worker alive for the last sample.
    write_shapes(directory / "shapes.csv", ceil_div(case_count, len(implementations)) + 20)
    flags = [f"--filter=^HGEMM/({'|'.join(implementations)})/", "--no-baseline", "--benchmark_dry_run"]
    flags += ["--benchmark_format=csv", "--cpu-threads=1"]
    file_flags = [f"--shapes={directory}/shapes.csv", f"--out={directory}/out.json"]
    samples, start = [], perf_counter()
    with psutil.Popen(
        [sys.executable, "-m", "tcbench", *flags, *file_flags], stdout=subprocess.PIPE
    ) as parent:
        for completed_count, _ in enumerate(parent.stdout):  # the header, then one line per case
            if 0 < completed_count <= case_count and completed_count % (case_count // _SAMPLE_COUNT) == 0:
                samples.append(sample_memory(parent, completed_count, perf_counter() - start))
                print(samples[-1], file=sys.stderr)
        if parent.wait() or len(samples) < _SAMPLE_COUNT:
            sys.exit(f"the sweep exited with status {parent.returncode} after {len(samples)} samples")
    for previous, current in pairwise(samples):
        seconds = (current["seconds"] - previous["seconds"]) / (current["cases"] - previous["cases"])
        current["milliseconds_a_case"] = round(1e3 * seconds, 2)
    run = read_run(directory / "out.json")
    return {
        "gpu": run.context["gpu"],
        "flags": flags,
        "cases_in_file": len(run.cases),
        "file_mb": round(run.path.stat().st_size / 1e6, 1),
        "readings": samples,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument(
        "--rows", nargs="+", default=GPU_IMPLEMENTATIONS, help="HGEMM implementations; openblas needs no GPU"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        measurements = monitor_sweep(arguments.cases, arguments.rows, Path(directory))
    arguments.out.write_text(json.dumps(measurements, indent=2) + "\n")


if __name__ == "__main__":
    main()
