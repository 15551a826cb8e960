"""The package as a whole: what its wheel holds, and what importing it loads."""

import json
import os
import subprocess
import sys
import zipfile

from tests.support.paths import REPOSITORY

PACKAGE = REPOSITORY / "tcbench"


COMPILE_SCRIPT = """
from tcbench.cuda.compiler import KERNELS, Source, compile_source
compile_source(Source("harness/timing.cu"), "sm_80")
print(KERNELS)
"""


def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path):
    def run_python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = [path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert packed == {str(path.relative_to(REPOSITORY)) for path in files}

    search_path = os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": search_path, "TCBENCH_CACHE_DIR": str(tmp_path / "cache")}
    environment["CUDA_VISIBLE_DEVICES"] = ""
    assert run_python("-c", COMPILE_SCRIPT) == str(site / "tcbench/kernels")
    assert "1 case measured" in run_python("-m", "tcbench", "--filter", "HGEMM", "--shape", "8x8x8")
    (result,) = tmp_path.glob("results/runs/*.json")
    assert json.loads(result.read_text())["context"]["executable"].startswith(str(site))


def test_library_functions_load_no_module_of_the_harness():
    script = "import sys, tcbench; tcbench.matmul, tcbench.segmented_sum; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY, text=True).split()
    packages = {name.split(".")[1] for name in modules if name.startswith("tcbench.")}
    assert packages == {"common", "cuda", "gemm", "reductions", "version"}
