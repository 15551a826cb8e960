"""Tests the plugin in a separate user project."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.paths import REPOSITORY

pytest.importorskip("pytest_benchmark")

EXAMPLES = REPOSITORY / "examples"

CONFTEST = """
import pytest, tcbench

@pytest.fixture(scope="session")
def tcbench_settings():
    return tcbench.Settings(repetitions=3, iterations=1)
"""

TESTS = """
import os, pathlib, sys, time, numpy, pytest, tcbench
from tcbench.gemm.precisions import DGEMM

PROBLEM = tcbench.Gemm(8, 8, 8, precision=DGEMM)

def prepare_correct(problem, arrays):
    with open("workers", "a") as file:
        print(os.getpid(), file=file)
    delay = float(os.environ["DELAY"])
    return lambda: (delay and time.sleep(delay), numpy.matmul(arrays.a, arrays.b, out=arrays.c))

@pytest.mark.benchmark(group="mine")
@pytest.mark.parametrize("repeat", [0, 1])
def test_correct(benchmark, benchmark_kernel, repeat):
    result = benchmark_kernel(PROBLEM, prepare_correct, place="cpu")
    benchmark.extra_info["seconds"] = result.seconds
    assert not {"cupy", "cuda", "cupti", "nvmath", "pynvml"} & set(sys.modules)

def test_incorrect(benchmark_kernel):
    benchmark_kernel(PROBLEM, lambda problem, arrays: lambda: arrays.c.fill(1), place="cpu")

def test_on_gpu(benchmark_kernel):
    benchmark_kernel(PROBLEM, "cublas")
"""


def run_pytest(directory, *flags, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tcbench.pytest_plugin", *flags]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment = inherited | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    return process.returncode, process.stdout + process.stderr


def read_saved_benchmarks(directory):
    (path,) = directory.glob(".benchmarks/*/0001*.json")
    return json.loads(path.read_text())["benchmarks"]


def test_plugin_saves_measured_times_and_detects_regression(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_mine.py").write_text(TESTS)
    _, output = run_pytest(tmp_path, "--benchmark-autosave", DELAY="0", CUDA_VISIBLE_DEVICES="")
    assert "1 failed, 2 passed, 1 skipped in" in output
    assert "elements of c are incorrect" in output
    assert len(set((tmp_path / "workers").read_text().split())) == 1
    first, _ = read_saved_benchmarks(tmp_path)
    assert (first["group"], first["stats"]["rounds"]) == ("mine", 3)
    assert first["stats"]["median"] == first["extra_info"]["seconds"]
    assert first["extra_info"]["FLOPS"] == pytest.approx(2 * 8**3 / first["stats"]["median"])

    flags = [
        "-k",
        "test_correct",
        "--import-mode=importlib",
        "--benchmark-compare",
        "--benchmark-compare-fail=median:5%",
    ]
    status, output = run_pytest(tmp_path, *flags, DELAY="0.1", CUDA_VISIBLE_DEVICES="")
    assert status != 0
    assert "Performance has regressed" in output


def test_plugin_imports_no_third_party_library():
    code = "import sys, pytest; before = set(sys.modules); import tcbench.pytest_plugin"
    code += "; print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "tcbench\n"


@pytest.mark.gpu
def test_example_reports_device_time_to_pytest_benchmark(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    status, output = run_pytest(tmp_path, "--benchmark-autosave", "--tcbench-require-gpu")
    assert status == 0, output
    _, test = read_saved_benchmarks(tmp_path)
    assert test["extra_info"]["timer"] in ("cupti", "events")
    assert test["extra_info"]["FLOPS"] == pytest.approx(2 * 1024**3 / test["stats"]["median"])
    assert test["extra_info"]["speedup"] > 0
