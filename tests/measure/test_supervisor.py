"""A case that crashes, hangs or does not fit in memory affects no other case."""

import os
import signal
import threading
import time
from functools import partial
from itertools import groupby

import numpy as np
import psutil
import pytest

from tcbench.common.errors import MachineError, Unsupported, UsageError
from tcbench.core.implementation import Case, Implementation
from tcbench.core.settings import Settings
from tcbench.cuda.compiler import Source, compile_source, start_compiling
from tcbench.cuda.kernel import Kernel
from tcbench.families.gemm.problem import Gemm
from tcbench.measure.supervisor import Supervisor
from tests.support.harness import (
    measure,
    measure_cases,
    prepare_correct_cpu,
    prepare_correct_gpu,
    prepare_faulty_kernel,
)

PROBLEM = Gemm(16, 16, 16)


def raise_error(error, problem, arrays):
    raise error


def test_failures_on_the_cpu_are_isolated():
    lock = threading.Lock()
    results = measure(
        PROBLEM,
        {
            "before": prepare_correct_cpu,
            "crashes": lambda *_: partial(os.kill, os.getpid(), signal.SIGSEGV),
            "hangs": lambda *_: partial(time.sleep, 60),
            "raises": partial(raise_error, KeyError("oops")),
            "raises_usage": partial(raise_error, UsageError("bad")),
            "declines": partial(raise_error, Unsupported("not today")),
            "returns_nothing": lambda *_: None,
            "holds_a_lock": lambda *_: lock.locked,
            "after": prepare_correct_cpu,
        },
        "cpu",
        timeout=2,
    )
    assert {name: (result.status, result.message[:36]) for name, result in results.items()} == {
        "before": ("ok", ""),
        "crashes": ("error", "the worker crashed: Segmentation fau"),
        "hangs": ("error", "timed out: no call ended in 2 s (--t"),
        "raises": ("error", "KeyError: 'oops'"),
        "raises_usage": ("error", "UsageError: bad"),
        "declines": ("skipped", "not today"),
        "returns_nothing": ("error", "TypeError: an implementation must re"),
        "holds_a_lock": ("error", "cannot be sent to the worker (cannot"),
        "after": ("ok", ""),
    }


def test_compiler_crash_fails_only_its_case(tmp_path):
    def crashes_compiler(problem, arrays):
        (tmp_path / "crashes_compiler.cu").write_text("#include <cute/tensor.hpp>  // takes a while")
        source = Source(str(tmp_path / "crashes_compiler.cu"))
        start_compiling([source], "sm_90a")
        while not (compilers := [c for c in psutil.Process().children() if source.file in c.cmdline()]):
            time.sleep(0.01)
        compilers[0].send_signal(signal.SIGSEGV)
        compile_source(source, "sm_90a")

    results = measure(PROBLEM, {"crash": crashes_compiler, "after": prepare_correct_cpu}, "cpu")
    assert "NVRTC crashed on crashes_compiler.cu" in results["crash"].message
    assert results["after"].status == "ok"


@pytest.mark.gpu
def test_faults_and_hangs_on_the_gpu_are_isolated():
    def spins(problem, arrays):
        return partial(Kernel("harness/spin.cu", "spin").launch, 1, np.uint64(6e9))

    prepares = {
        "faults": partial(prepare_faulty_kernel, "illegal_address"),
        "hangs": spins,
        "after": prepare_correct_gpu,
    }
    results = measure(PROBLEM, prepares, "gpu", timeout=3)
    assert "illegal memory access" in results["faults"].message
    assert "timed out" in results["hangs"].message
    assert results["after"].status == "ok"


@pytest.mark.parametrize("place", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_case_too_large_is_skipped_with_the_sizes(place):
    result = measure(Gemm(10**6, 10**6, 16), {"x": prepare_correct_cpu}, place, cpu_budget=1e30)["x"]
    assert result.status == "skipped"
    assert result.message.startswith("needs 76000.9 GB of")
    assert result.message.endswith("GB is free")


def test_long_case_with_heartbeats_does_not_time_out():
    def slow(problem, arrays):
        return lambda: (time.sleep(0.1), prepare_correct_cpu(problem, arrays)())

    result = measure(PROBLEM, {"slow": slow}, "cpu", timeout=1, repetitions=1, iterations=15)["slow"]
    assert [repetition.iterations for repetition in result.repetitions] == [15]


def test_cases_share_seeded_inputs_and_interleave_repetitions(tmp_path):
    def logging(name, problem, arrays):
        def call():
            with (tmp_path / "log").open("a") as log:
                print(name, arrays.a[0, 1], file=log)
            prepare_correct_cpu(problem, arrays)()

        return call

    results = measure(PROBLEM, {name: partial(logging, name) for name in ("cublas_best", "x")}, "cpu")
    calls = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    inputs = {name: [value for caller, value in calls if caller == name] for name in results}
    assert inputs["x"][:3] == inputs["cublas_best"][:3]  # the seeded inputs; timed calls get new ones
    assert [name[0] for name, _ in groupby(name for name, _ in calls[6:])][:5] == list("cxcxc")
    assert results["x"].counters["speedup"] == results["cublas_best"].seconds / results["x"].seconds


def test_no_gpu_skips_gpu_cases_unless_one_is_required(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (result,) = measure_cases([Case(PROBLEM, Implementation("x", (), prepare_correct_gpu))])
    assert (result.status, result.message[:7]) == ("skipped", "no GPU:")
    with pytest.raises(MachineError, match="a GPU is required"), Supervisor(Settings(require_gpu=True)):
        pass
