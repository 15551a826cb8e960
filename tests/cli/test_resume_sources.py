"""`--resume` rejects results that other source code produced."""

import shutil
import signal
from pathlib import Path

import pytest

from tcbench.reporting.result_files import read_document
from tests.support.cli import SMALL_RUN, enter_directory, run_tcbench, write_files
from tests.support.paths import REPOSITORY

USER_SOURCE = """\
import os, pathlib, numpy, tcbench
import eager
from tcbench.cuda.compiler import compile_source

HERE = pathlib.Path(__file__).parent

@tcbench.implements("DGEMM", place="cpu")
def mine(problem, arrays):
    import lazy, elsewhere
    if problem.m == 3:
        os.kill(os.getppid(), 9)
    (HERE / "raw.cu").read_text()  # as for cupy.RawKernel
    compile_source(tcbench.CudaKernel((HERE / "kernel").with_suffix(".cu"), "k").source, "sm_80")
    return lambda: numpy.matmul(arrays.a, arrays.b, out=arrays.c)
"""
SOURCES = {
    "base/mine.py": USER_SOURCE,
    "base/eager.py": "",
    "base/lazy.py": "",
    "elsewhere.py": "",
    "base/kernel.cu": '#define HEADER "include/value.h"\n#include HEADER\nextern "C" __global__ void k() {}',
    "base/include/value.h": "",
    "base/raw.cu": '#include "raw.cuh"',
    "base/raw.cuh": "",
}
RESUME = [*SMALL_RUN, "--out=out.json", "--resume"]


@pytest.fixture(autouse=True)
def _write_sources(tmp_path, monkeypatch):
    enter_directory(tmp_path, monkeypatch)
    monkeypatch.setenv("TCBENCH_CACHE_DIR", str(tmp_path / "cache"))
    write_files(SOURCES)


def assert_resume_is_rejected(message, file="base/mine.py"):
    before = Path("out.json").read_bytes()
    process = run_tcbench("--load", file, *RESUME)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert message in process.stderr
    assert Path("out.json").read_bytes() == before


def test_edit_to_any_source_of_a_killed_run_is_rejected():
    assert run_tcbench("--load=base/mine.py", *RESUME, "--shape=3x3x3").returncode == -signal.SIGKILL
    for name, text in SOURCES.items():
        Path(name).write_text(text + "\n")
        assert_resume_is_rejected(Path(name).name)
        Path(name).write_text(text)
    write_files({"base/unused.py": "", "base/unused.cu": ""})
    assert "1 case kept" in run_tcbench("--load=base/mine.py", *RESUME).stdout
    Path("base/lazy.py").unlink()  # the last run did not import it, but kept its results
    assert_resume_is_rejected("lazy.py")
    assert list(Path().glob("*~")) == []


def test_another_checkout_is_checked_against_its_own_files():
    assert run_tcbench("--load=base/mine.py", *RESUME).returncode == 0
    shutil.copytree("base", "copy")
    assert "1 case kept" in run_tcbench("--load=copy/mine.py", *RESUME).stdout
    write_files({"copy/include/value.h": "// edited", "base/renamed.py": USER_SOURCE + "# edited"})
    assert_resume_is_rejected("value.h", "copy/mine.py")
    assert_resume_is_rejected("renamed.py", "base/renamed.py")


def test_other_compiler_options_or_an_edited_built_in_kernel_are_rejected(monkeypatch):
    shutil.copytree(REPOSITORY / "tcbench", "tcbench")  # python -m finds this copy first
    assert run_tcbench("--load=base/mine.py", *RESUME).returncode == 0
    assert not any("tcbench/" in key for key in read_document(Path("out.json")).context)
    with monkeypatch.context() as patch:
        patch.setenv("TCBENCH_NVRTC_OPTIONS", "-DFAST")
        assert_resume_is_rejected("nvrtc_options")
    write_files({"tcbench/kernels/harness/timing.cu": "// edited"})
    assert_resume_is_rejected("tcbench_digest")
    write_files({"tcbench/version.py": '__version__ = "99.0"'})
    assert_resume_is_rejected("tcbench_version")
