"""Times the `wide` suite through each interface: `python bench/measure_wide.py OUT.json`.

Saves each case's speed-up and roofline fraction from the command-line run, and prints the lowest ones.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import tcbench
from tcbench.catalog import Selection, add_baseline_cases, select_cases
from tcbench.families.wide import CASE_FILTER
from tcbench.reporting.result_files import read_run

PRINTED_CASE_COUNT = 12


def run_with_command_line(output_path: Path) -> dict[str, float]:
    command = [
        "-m",
        "tcbench",
        "--suite",
        "wide",
        "--filter",
        CASE_FILTER,
        "--require-gpu",
        "--out",
        str(output_path),
    ]
    subprocess.run([sys.executable, *command], stdout=subprocess.DEVNULL, check=True)
    return {name: case.seconds for name, case in read_run(output_path).cases.items()}


def run_with_python(output_path: Path) -> dict[str, float]:
    results = tcbench.run(CASE_FILTER, suite="wide", require_gpu=True)
    return {result.name: result.seconds for result in results if result.status != "skipped"}


def run_with_pytest(output_path: Path) -> dict[str, float]:
    test_path = str(Path(__file__).with_name("test_suites.py"))
    command = [
        "-m",
        "pytest",
        "-p",
        "tcbench.pytest_plugin",
        test_path,
        "-k",
        "wide/",
        f"--benchmark-json={output_path}",
    ]
    subprocess.run([sys.executable, *command, "--tcbench-require-gpu"], stdout=subprocess.DEVNULL, check=True)
    benchmarks = json.loads(output_path.read_text())["benchmarks"]
    return {entry["extra_info"]["case"]: entry["stats"]["median"] for entry in benchmarks}


def measure_wall_time(run: Callable[[], dict[str, float]]) -> tuple[dict[str, float], float]:
    start = perf_counter()
    return run(), perf_counter() - start


def main(output_path: str) -> None:
    case_count = len(add_baseline_cases(select_cases(Selection(filter=CASE_FILTER, suites=["wide"]))))
    with tempfile.TemporaryDirectory() as directory:
        runs = {
            run.__name__.removeprefix("run_with_"): measure_wall_time(
                partial(run, Path(directory, f"{run.__name__}.json"))
            )
            for run in (run_with_command_line, run_with_python, run_with_pytest)
        }
        command_line_run = read_run(Path(directory, "run_with_command_line.json"))
    interfaces = {
        name: {
            "wall_seconds_a_case": wall_seconds / case_count,
            "time_over_command_line": median(
                time / command_line_run.cases[case].seconds for case, time in times.items()
            ),
        }
        for name, (times, wall_seconds) in runs.items()
    }
    counters = ("speedup", "roofline")
    cases = {
        name: {key: round(case.counters[key], 4) for key in counters if key in case.counters}
        for name, case in command_line_run.cases.items()
    }
    measurements = {"gpu": command_line_run.context["gpu"], "interfaces": interfaces, "cases": cases}
    Path(output_path).write_text(json.dumps(measurements, indent=1) + "\n")
    print(json.dumps(interfaces, indent=1))
    for counter in counters:
        ranked = sorted((values[counter], name) for name, values in cases.items() if "/tcbench/" in name)
        print(
            f"Lowest {counter}:",
            *(f"{value:8.3f}  {name}" for value, name in ranked[:PRINTED_CASE_COUNT]),
            sep="\n",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
