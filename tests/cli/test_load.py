"""Tests `--load` and the examples."""

import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

from tcbench.cli.main import main
from tcbench.cuda.compiler import compile_source
from tcbench.cuda.user_kernel import CudaKernel
from tcbench.reporting.result_files import read_run
from tests.support.paths import REPOSITORY

EXAMPLES = REPOSITORY / "examples"
DRY_RUN = ["--benchmark_dry_run", "--out", "out.json"]

UNPICKLABLE_SOURCE = """\
import threading, numpy, tcbench
from sibling import SCALES

print("loading")
lock = threading.Lock()  # unpicklable, like a kernel

for name, scale in SCALES.items():
    @tcbench.implements("DGEMM", name=name, place="cpu", applies=lambda problem: problem.m > 1)
    def prepare(problem, arrays, scale=scale):
        def call():
            with lock:
                arrays.c[...] = scale * (arrays.a @ arrays.b)
        return call
"""


@pytest.fixture(autouse=True)
def _enter_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def read_failures():
    return {name.split("/")[1]: case.failure for name, case in read_run("out.json").cases.items()}


def test_unpicklable_implementations_run_in_the_worker(capsys):
    Path("kernels").mkdir()
    Path("kernels/numpy.py").write_text(UNPICKLABLE_SOURCE)  # the name of a library
    Path("kernels/sibling.py").write_text("SCALES = {'correct': 1, 'doubled': 2, 'typo': 'x'}")
    shapes = ["--shape", "4x4x4", "--shape", "1x1x1"]
    assert main(["--load", "kernels/numpy.py", *shapes, "--no-baseline", *DRY_RUN]) == 1
    assert "loading" not in capsys.readouterr().out
    failures = read_failures()
    assert (list(failures), failures["correct"]) == (["correct", "doubled", "typo"], "")
    assert "16 of 16 elements of c are incorrect" in failures["doubled"]
    assert "numpy.py:12: " in failures["typo"]


INEXACT_SOURCE = """\
import dataclasses, tcbench
from tcbench.core.implementation import Allocated

def adjust_tolerance(problem, pattern, expected):
    return dataclasses.replace(expected, element_bound=1e-3, norm_bound=1e-3)

def prepare(problem, arrays):
    return lambda: Allocated((arrays.c, arrays.a @ arrays.b + 1e-6))

tcbench.implements("DGEMM", name="adjusted", place="cpu", adjust_tolerance=adjust_tolerance)(prepare)
tcbench.implements("DGEMM", name="strict", place="cpu")(prepare)
"""


def test_loaded_implementation_keeps_adjusted_tolerance_and_allocated_output():
    Path("inexact.py").write_text(INEXACT_SOURCE)
    assert main(["--load", "inexact.py", "--shape", "4x4x4", "--no-baseline", *DRY_RUN]) == 1
    failures = read_failures()
    assert failures["adjusted"] == ""
    assert "incorrect output" in failures["strict"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot read"),
        ("x = 1", "registers no implementation"),
        ("x = 1\ndef f(:", "mine.py:2: SyntaxError"),
        ("x = 1\nimport absent_library", "mine.py:2: ModuleNotFoundError"),
        ("raise SystemExit(0)", "mine.py:1: SystemExit"),
        ("import tcbench\ntcbench.implements('hgemm', name='f')(len)", "did you mean HGEMM?"),
        ("import tcbench\ntcbench.implements('HGEMM', name='cublas')(len)", "already has"),
        ("import tcbench\ntcbench.implements('HGEMM', applies=lambda p: p.q)(len)", "mine.py:2: Attribute"),
        ("from tcbench.cuda.user_kernel import CudaKernel\nCudaKernel('a.cu', 'f')", "there is no file"),
    ],
)
def test_invalid_file_exits_2_with_one_line(capsys, source, message):
    if source:
        Path("mine.py").write_text(source)
    assert main(["--load", "mine.py", "--list"]) == 2
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert message in errors


HOST_COMPILATION_SOURCE = """\
import tcbench
from tcbench.cuda.compiler import compile_source
from tcbench.cuda.user_kernel import CudaKernel

@tcbench.implements("DGEMM", place="cpu")
def mine(problem, arrays):
    compile_source(CudaKernel("mine.cu", "f").source, "sm_80")
"""


def test_compile_errors_are_shown_in_full_and_once(capsys):
    Path("mine.cu").write_text("".join(f"__device__ int f{i}() {{ return absent{i}; }}\n" for i in range(30)))
    Path("mine.py").write_text(HOST_COMPILATION_SOURCE)
    assert main(["--load", "mine.py", "--shape", "2x2x2", "--shape", "3x3x3", "--no-baseline", *DRY_RUN]) == 1
    assert capsys.readouterr().out.count('mine.cu(30): error: identifier "absent29"') == 1


def test_python_float_is_rejected_as_a_kernel_argument():
    with pytest.raises(TypeError, match="float32"):
        CudaKernel(EXAMPLES / "wmma_gemm.cu", "gemm").launch(1, 1, 0.5)


def test_cuda_example_lists_and_compiles_without_a_gpu(capsys):
    assert main(["--load", str(EXAMPLES / "wmma_gemm.py"), "--shape", "64x64x64", "--list"]) == 0
    assert capsys.readouterr().out == "HGEMM/my_wmma/NT/M:64/N:64/K:64/manual_time\n"
    assert compile_source(
        CudaKernel(EXAMPLES / "wmma_gemm.cu", "gemm", TILE=64).source, "sm_75"
    ).path.is_file()


@pytest.mark.gpu
@pytest.mark.parametrize("example", ["wmma", "triton"])
def test_example_passes_verification(example):
    if example == "triton" and not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton")
    assert main(["--load", str(EXAMPLES / f"{example}_gemm.py"), "--shape", "192x320x80", *DRY_RUN]) == 0
    assert read_failures() == {f"my_{example}": "", "cublas_best": ""}


@pytest.mark.gpu
def test_mangled_kernel_name_error_includes_hint():
    shutil.copy(EXAMPLES / "wmma_gemm.py", ".")
    Path("wmma_gemm.cu").write_text((EXAMPLES / "wmma_gemm.cu").read_text().replace('extern "C" ', ""))
    assert main(["--load", "wmma_gemm.py", "--shape", "64x64x64", *DRY_RUN]) == 1
    assert 'has no extern "C"' in read_failures()["my_wmma"]


@pytest.mark.gpu
def test_new_cuda_kernel_recompiles_edited_source_in_the_same_process():
    import cupy

    output = cupy.zeros(1, "int32")
    for value in (1, 2):
        Path("k.cu").write_text(f'extern "C" __global__ void k(int* x) {{ *x = {value}; }}')
        CudaKernel("k.cu", "k").launch(1, 1, output)
        assert output.item() == value
