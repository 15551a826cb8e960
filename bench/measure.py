"""Measures the runs that the scoreboard reads: `python bench/measure.py results/h100 [RUN…]`.

Each run is one command line, saved as aggregates, with its wall time in wall-times.json.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

RUNS = {
    "hgemm-empty-cache": "--filter HGEMM",
    "hgemm": "--filter HGEMM",  # measure together with the run above, to show run-to-run agreement
    "classes": "--filter 'HGEMM/(tcbench|cublas_padded)/' --suite large --suite small --suite decode"
    " --suite unaligned --suite batched",
    "precisions": "--filter '(BF16|TF32|FP8|INT8|S)GEMM/tcbench/' --suite large",
    "beta": "--filter HGEMM/tcbench/ --suite large --suite small --beta 1",
    "families": "--filter '^[^H].*GEMM/' --shape 4096x4096x4096",
    "gemv": "--filter GEMV/tcbench/ --suite gemv",
    "deepbench": "--filter HGEMM/tcbench/ --shapes {data}/deepbench_gemm.csv",
    "random": "--filter /tcbench/ --suite random --suite random_fp32",
    "tiny": "--filter /tcbench/ --suite random_tiny",
    "long-k": "--filter /tcbench/ --suite random_long_k",
    "segments": "--filter '/(tcbench|tensor_cores|shuffles|cub_warp|cub_block)/' --suite sums --suite scans",
    "other-segments": "--filter /tcbench/ --suite odd_segments --suite small_arrays",
    "resnet50": "--filter 'CONV/(tcbench|torch)/' --suite resnet50 --repetitions 5",
    "convolutions": "--filter 'CONV/(tcbench|cudnn)/' --no-baseline --repetitions 3"
    " --shapes {data}/model_convs.csv --shapes {data}/deepbench_conv.csv",
    "dnnmark": "dnnmark {configs} --repetitions 3",
    "correctness": "--filter '/(cudnn|cublas)/' --suite correctness --repetitions 3",
    "tensor": "--filter '/(tcbench|cublas_best|cupy|torch)/' --no-baseline --suite tensor --repetitions 3",
}


def measure_run(
    name: str, directory: Path, data_directory: Path | None, cache_variables: dict[str, str]
) -> bool:
    output_path, wall_times_path = directory / f"{name}.json", directory / "wall-times.json"
    configs = shlex.join(map(str, sorted(data_directory.glob("dnnmark/*.dnnmark")))) if data_directory else ""
    arguments = shlex.split(RUNS[name].format(data=shlex.quote(str(data_directory)), configs=configs))
    command = [sys.executable, "-m", "tcbench", *arguments, "--require-gpu", "--out", str(output_path)]
    start = perf_counter()
    process = subprocess.run(
        [*command, "--benchmark_report_aggregates_only=true"], env=os.environ | cache_variables, check=False
    )
    seconds = perf_counter() - start
    print(f"{name}: exit status {process.returncode} after {seconds:.1f} s", file=sys.stderr)
    if process.returncode in (0, 1) and output_path.exists():
        output_path.write_text(
            output_path.read_text().replace(f"{Path.cwd()}/", "")
        )  # `executable` names this checkout
        wall_times = json.loads(wall_times_path.read_text()) if wall_times_path.exists() else {}
        wall_times_path.write_text(
            json.dumps(wall_times | {name: round(seconds, 1)}, indent=2, sort_keys=True) + "\n"
        )
    return process.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"{', '.join(RUNS)} (default: all)")
    parser.add_argument("--data", type=Path, help="the directory of the runs' shapes files and configs")
    arguments = parser.parse_args()
    available_names = [
        name for name, command_line in RUNS.items() if arguments.data or "{" not in command_line
    ]
    names = arguments.runs or available_names
    if set(names) - set(available_names):
        parser.error(
            f"RUN must be one of {', '.join(available_names)}" + "; others need --data" * (not arguments.data)
        )
    arguments.directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as cache_directory:
        # "hgemm-empty-cache" fills temporary tcbench and CuPy caches, and "hgemm" then reuses them.
        temporary_caches = (
            {"TCBENCH_CACHE_DIR": cache_directory, "CUPY_CACHE_DIR": cache_directory}
            if "hgemm-empty-cache" in names
            else {}
        )
        cache_variables = {name: temporary_caches if name.startswith("hgemm") else {} for name in names}
        successes = [
            measure_run(name, arguments.directory, arguments.data, cache_variables[name]) for name in names
        ]
    return not all(successes)


if __name__ == "__main__":
    sys.exit(main())
