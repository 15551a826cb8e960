"""What surrounds a measurement, such as variables, profilers and other processes, does not falsify it."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from tcbench.common.errors import MachineError
from tcbench.core.implementation import Case, Implementation, Prepared, list_cases
from tcbench.core.settings import Settings
from tcbench.cuda.kernel import Kernel
from tcbench.families.gemm.problem import Gemm
from tcbench.gemm.precisions import DGEMM, SGEMM
from tcbench.measure.supervisor import Supervisor
from tests.support.harness import measure, measure_cases, prepare_correct_cpu, prepare_correct_gpu

PROBLEM = Gemm(32, 32, 32)


def test_variables_that_change_a_baseline_are_cleared_in_the_worker(monkeypatch):
    names = (
        "NVIDIA_TF32_OVERRIDE",
        "CUBLAS_EMULATE_SINGLE_PRECISION",
        "CUBLAS_EMULATION_STRATEGY",
        "CUBLAS_LOGINFO_DBG",
    )
    for name in names:
        monkeypatch.setenv(name, "0")

    def label_with_variables(problem, arrays):
        return Prepared({" ".join(filter(os.environ.get, names)): prepare_correct_cpu(problem, arrays)})

    assert measure(PROBLEM, {"x": label_with_variables}, "cpu")["x"].label == "CUBLAS_LOGINFO_DBG"


def test_timeout_beyond_32_bits_of_milliseconds_works():
    assert measure(PROBLEM, {"x": prepare_correct_cpu}, "cpu", timeout=3e12)["x"].status == "ok"


@pytest.mark.parametrize(
    ("compute", "graphics", "mps_clients", "expected"),
    [
        ([7], [], [], 0),
        ([7], [7], [], 0),
        ([0, 0], [], [], 1),  # as in some containers
        ([7], [8], [], 1),
        ([5], [], [7], 0),
        ([5], [], [7, 9], 1),
    ],
)
def test_graphics_and_mps_processes_count_as_sharing(compute, graphics, mps_clients, expected):
    from tcbench.measure.nvml import count_other_processes

    assert count_other_processes(compute, graphics, mps_clients) == expected


def test_installed_cupti_has_the_record_fields():
    from tcbench.measure import cupti

    field_counts = [len(reader.unpack(bytes(reader.size))) for reader in cupti._READERS.values()]
    assert field_counts == [5, 4, 4, 4]


@pytest.mark.gpu
def test_failed_nvml_reading_is_omitted(monkeypatch):
    import pynvml

    from tcbench.measure.nvml import Monitor

    def fail(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_UNKNOWN)

    monitor = Monitor()
    assert monitor.read_sm_clock_mhz() > 0
    monkeypatch.setattr(pynvml, "nvmlDeviceGetClockInfo", fail)
    assert monitor.read_sm_clock_mhz() is None


@pytest.mark.gpu
def test_broken_cupti_is_an_error_with_its_cure(tmp_path, monkeypatch):
    (tmp_path / "cupti.py").write_text("raise ImportError('broken install')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MachineError, match=r"broken install.*reinstall cupti-python"), Supervisor(Settings()):
        pass
    assert measure(PROBLEM, {"x": prepare_correct_gpu}, "gpu", timer="events")["x"].status == "ok"


def spin_and_multiply(problem, arrays):
    spin, multiply = (
        partial(Kernel("harness/spin.cu", "spin").launch, 1, np.uint64(1_000_000)),
        prepare_correct_gpu(problem, arrays),
    )
    return lambda: (spin(), multiply())


def profile_while_preparing(problem, arrays):
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
        torch.ones(8, device="cuda").sum().item()
    return spin_and_multiply(problem, arrays)


@pytest.mark.gpu
def test_torch_profiler_affects_no_case():
    pytest.importorskip("torch")
    prepares = [spin_and_multiply, profile_while_preparing] * 2
    cases = [
        Case(Gemm(32, 32, 32 + index), Implementation("x", (), each)) for index, each in enumerate(prepares)
    ]
    for result in measure_cases(cases, iterations=3):
        assert result.status == "ok", result.message
        assert result.seconds == pytest.approx(1e-3, rel=0.02)


@pytest.mark.gpu
def test_peaks_measured_beside_another_process_are_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("TCBENCH_CACHE_DIR", str(tmp_path))
    script = "import cupy; cupy.zeros(1); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        result = measure(PROBLEM, {"x": prepare_correct_gpu}, "gpu")["x"]
        other.communicate(b"\n")
    assert result.counters["roofline"] > 0
    assert list(tmp_path.glob("*.cubin"))
    assert not list(tmp_path.glob("peaks-*"))


def list_candidates(problem, arrays):
    import tcbench.catalog  # noqa: F401  (registers the implementations in the worker)

    (case,) = (case for case in list_cases(problem) if case.implementation.name == "cublas_best")
    candidates = case.implementation.prepare(problem, arrays).candidates
    return Prepared({", ".join(candidates): candidates["cublasGemmEx autotuned"]})


@pytest.mark.gpu
@pytest.mark.parametrize("precision", [SGEMM, DGEMM], ids=["SGEMM", "DGEMM"])
def test_cublas_best_offers_autotuning_and_emulation(precision):
    result = measure(Gemm(256, 256, 256, precision=precision, beta=1), {"x": list_candidates}, "gpu")["x"]
    assert "EMULATED" in result.label, result.message


def test_function_guard_loads_no_lazy_module():
    script = (
        "import sys, cupy; from tcbench.measure.integrity import FunctionGuard; "
        "FunctionGuard(); assert 'pytest' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
