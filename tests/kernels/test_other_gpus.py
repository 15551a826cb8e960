"""Overrides the target GPU, so that the plans and kernel branches of other GPUs run on the installed one."""

import pytest

from tcbench.catalog import Selection, select_cases
from tcbench.common.errors import UsageError
from tcbench.core.implementation import list_cases
from tcbench.core.settings import Settings
from tcbench.cuda.compiler import Source, compile_source
from tcbench.cuda.device import PLAN_FOR, override_gpu_properties
from tcbench.families.gemm.gemv.problem import Gemv
from tcbench.families.gemm.problem import Gemm
from tcbench.families.reductions.problem import PrefixSum, Reduction, SegmentedProblem
from tcbench.gemm.precisions import BASE_PRECISIONS, HGEMM, SGEMM
from tcbench.measure.supervisor import Supervisor
from tests.support.compiled_code import get_opcodes
from tests.support.harness import H100, QUICK
from tests.support.strategies import generate_random_gemms

GPU_OVERRIDES = {
    "turing": "capability=75,sm_count=40,l2_bytes=4194304,shared_bytes_per_block=65536",
    "ampere": "capability=80,sm_count=56,l2_bytes=25165824,shared_bytes_per_block=166912",
    "ada": "capability=89,sm_count=24,l2_bytes=25165824,shared_bytes_per_block=101376",
    "blackwell": "capability=120,sm_count=36,l2_bytes=33554432,shared_bytes_per_block=101376",
    "small_slice": "sm_count=14,l2_bytes=5242880",
    "fewer_sms": "sm_count=114,l2_bytes=26214400",
}
IMPLEMENTATION_NAMES = ("tcbench", "wmma_shared", "mma_sync", "tensor_cores", "shuffles")
PROBLEMS = [
    *(
        gemm
        for precision in BASE_PRECISIONS
        for gemm in generate_random_gemms(precision, 2, seed=8, largest=1500)
    ),
    Gemm(2048, 2304, 512),
    Gemm(16, 4096, 4096),
    *(Gemm(48, 40, 100_000, precision=precision) for precision in BASE_PRECISIONS),
    Gemm(8, 8, 8, batch=9999),
    *(Gemv.of(m, n, trans, HGEMM) for m, n in ((4095, 4097), (40, 200_000)) for trans in "NT"),
    Gemv.of(200_000, 40, "T", SGEMM),
    *(
        problem_class(*size)
        for problem_class in (Reduction, PrefixSum)
        for size in ((10**5,), (2**22, 100), (2**22 + 1, 50257))
    ),
]


def list_kernel_cases():
    """Returns the cases of `PROBLEMS` and the smallest default case of each other kernel implementation."""
    smallest_cases = {}
    for case in sorted(select_cases(Selection()), key=lambda case: case.problem.bytes):
        if case.implementation.kernels and not isinstance(case.problem, Gemm | Gemv | SegmentedProblem):
            smallest_cases.setdefault((case.problem.family, case.implementation.name), case)
    return [
        *(
            case
            for problem in PROBLEMS
            for case in list_cases(problem)
            if case.implementation.name in IMPLEMENTATION_NAMES
        ),
        *smallest_cases.values(),
    ]


@pytest.mark.gpu
@pytest.mark.parametrize("properties", GPU_OVERRIDES.values(), ids=GPU_OVERRIDES)
def test_cases_pass_verification_with_gpu_override(monkeypatch, properties):
    monkeypatch.setenv(PLAN_FOR, properties)
    try:
        with Supervisor(Settings(**QUICK | {"repetitions": 1})) as supervisor:
            results = list(supervisor.measure(list_kernel_cases()))
    except UsageError as error:
        if "cannot emulate" not in str(error):
            raise
        pytest.skip(str(error))
    errors = [f"{result.name}: {result.message}" for result in results if result.status == "error"]
    assert not errors, "\n".join(errors)
    assert f"sm_count={supervisor.machine.gpu['sm_count']}," in properties
    tcbench_results = [
        result
        for result in results
        if result.case.problem in PROBLEMS and result.case.implementation.name == "tcbench"
    ]
    assert [result.status for result in tcbench_results] == ["ok"] * len(PROBLEMS)
    is_hopper = supervisor.machine.gpu["compute_capability"] == "9.0"
    assert any("wgmma" in result.label for result in tcbench_results) == is_hopper


def test_override_compiles_target_branch_for_physical_gpu(tmp_path):
    (tmp_path / "k.cu").write_text("""
        extern "C" {
        __device__ int unread[2] = {1, 2};
        __global__ void k(double* x) { if (__CUDA_ARCH__ == 750) x[0] *= x[1]; }
        }""")
    source, turing = Source(str(tmp_path / "k.cu")), override_gpu_properties(H100, GPU_OVERRIDES["turing"])
    assert (turing.name, turing.sm_count) == (f"H100 as {GPU_OVERRIDES['turing']}", 40)
    assert "DMUL" in get_opcodes(source, turing.architecture)
    assert "DMUL" not in get_opcodes(
        source, override_gpu_properties(H100, GPU_OVERRIDES["blackwell"]).architecture
    )
    assert all(
        symbol in compile_source(source, turing.architecture).path.read_bytes()
        for symbol in (b"sm_90", b"unread")
    )
    assert override_gpu_properties(H100, GPU_OVERRIDES["small_slice"]).architecture == "sm_90a"


@pytest.mark.parametrize(
    "properties", ["sm_80", "cores=4", "sm_count=0", "sm_count=133", "capability=70", "l2_bytes=1,"]
)
def test_invalid_gpu_overrides_are_rejected(properties):
    with pytest.raises(UsageError, match=PLAN_FOR):
        override_gpu_properties(H100, properties)
