"""A killed run loses no finished result, leaves no orphan process, and can be resumed."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tcbench.reporting.result_files import read_run
from tests.support.paths import REPOSITORY

IMPLEMENTATIONS = """
import os, pathlib, time
import numpy, tcbench
from tcbench.cuda.compiler import Source, start_compiling
from tcbench.cuda.kernel import Kernel
from tests.support.harness import prepare_correct_cpu, prepare_correct_gpu

TARGET = os.environ["TARGET"]

@tcbench.implements("HGEMM", place=TARGET)
def stalls_once(problem, arrays):
    if problem.m == 3 and not pathlib.Path("slow.cu").exists():
        if TARGET == "gpu":
            Kernel("harness/spin.cu", "spin").launch(1, numpy.uint64(3e9))
        pathlib.Path("slow.cu").write_text("#include <cute/tensor.hpp>")
        start_compiling([Source(os.path.abspath("slow.cu"))], "sm_80")
        time.sleep(600)
    return (prepare_correct_gpu if TARGET == "gpu" else prepare_correct_cpu)(problem, arrays)

@tcbench.implements("HGEMM", place="cpu")
def unsupported(problem, arrays):
    raise tcbench.Unsupported(f"not {problem.m}")
"""
COMMAND = [
    sys.executable,
    "-m",
    "tcbench",
    "--load=implementations.py",
    "--no-baseline",
    "--benchmark_min_time=1x",
]
COMMAND += [*(f"--shape={m}x4x4" for m in (1, 2, 3, 4)), "--out=out.json", "--resume"]


def wait_until(predicate):
    deadline = time.monotonic() + 120
    while not (value := predicate()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def find_running_compiler(parent):
    assert not has_exited(parent)
    for child in parent.children(recursive=True):
        with suppress(psutil.Error, OSError):
            is_slow = any(argument.endswith("slow.cu") for argument in child.cmdline())
            if is_slow and "libnvrtc" in Path(f"/proc/{child.pid}/maps").read_text():
                return child
    return None


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("target", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("process_name", "signal_name", "status", "finished_count"),
    [("worker", "SIGKILL", 1, 3), ("parent", "SIGKILL", -9, 2), ("parent", "SIGTERM", 143, 2)],
)
def test_resume_finishes_a_killed_run(
    tmp_path, monkeypatch, target, process_name, signal_name, status, finished_count
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TARGET", target)
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    if target == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Path("implementations.py").write_text(IMPLEMENTATIONS)
    processes = {"parent": psutil.Popen(COMMAND)}
    try:
        compiler = processes["compiler"] = wait_until(lambda: find_running_compiler(processes["parent"]))
        compiler.suspend()  # so that it cannot exit normally
        processes["worker"] = compiler.parent()
        processes[process_name].send_signal(getattr(signal, signal_name))
        assert processes["parent"].wait(120) == status
        wait_until(lambda: all(map(has_exited, processes.values())))
    finally:
        for process in processes.values():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    before = read_run("out.json")
    measured = {name: case for name, case in before.cases.items() if not case.failure}
    assert len(measured) == finished_count
    assert list(before.skipped.values())[:2] == ["not 1", "not 2"]

    subprocess.run(COMMAND, check=True)
    after = read_run("out.json")
    assert measured.items() <= after.cases.items()
    assert [case.failure for case in after.cases.values()] == [""] * 4
    assert (len(after.skipped), after.notes, list(tmp_path.glob(".tcbench-*"))) == (4, [], [])
