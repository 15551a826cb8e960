"""The GEMM, GEMV and convolution kernels under compute-sanitizer, with odd sizes in exact allocations."""

import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from tcbench.common.errors import Unsupported
from tcbench.common.sizes import VECTOR_BYTES, round_up
from tcbench.convolution import dispatch
from tcbench.cuda.compiler import start_compiling
from tcbench.families.convolution.problem import Convolution
from tcbench.families.gemm.gemv.problem import Gemv
from tcbench.families.gemm.problem import TRANSPOSITIONS, Gemm
from tcbench.gemm import ladder, simt
from tcbench.gemm.dispatch import plan_gemm
from tcbench.gemm.layout import Binding
from tcbench.gemm.precisions import DGEMM, FP8GEMM, HGEMM, INT8GEMM, SGEMM, TF32GEMM
from tests.support.paths import REPOSITORY

# memcheck treats a cp.async of under 16 bytes as 16 bytes, so these allocations end on a vector boundary.
PADDED_GEMMS = [
    Gemm(131, 77, 203, "TN", precision=precision, lda=132, ldb=80) for precision in (TF32GEMM, DGEMM)
]
GEMM_PROBLEMS = [
    *(Gemm(131, 77, 203, trans, offset=1) for trans in TRANSPOSITIONS),
    *(
        Gemm(333, 411, 515, "TN", precision=precision, beta=1)
        for precision in (FP8GEMM, INT8GEMM, TF32GEMM, SGEMM)
    ),
    Gemm(1901, 2303, 77),
    Gemm(1901, 2296, 72),
    *(Gemm(17, 9, 30_001, precision=precision) for precision in (HGEMM, SGEMM)),
    Gemm(131, 123, 2501, "TN", precision=SGEMM),
    Gemm(70, 66, 2502, "TN", precision=DGEMM),
    Gemm(333, 424, 72, beta=1),
    Gemm(131, 77, 203, "TN", precision=DGEMM),
    *PADDED_GEMMS,
    Gemm(19, 22, 7, batch=99, precision=SGEMM, beta=1),
    Gemm(5, 7, 3, "NN", batch=1001, offset=1),
    Gemm(33, 65, 47, "TT", batch=301),
    *(Gemv.of(1001, 515, trans, precision, offset=1) for trans in "NT" for precision in (HGEMM, SGEMM)),
]
CONVOLUTIONS = [
    Convolution(9, c, 31, 29, k, 3, 3, (1, 2), groups=groups)
    for c, k, groups in ((72, 40, 1), (3, 5, 1), (6, 6, 6), (32, 16, 8), (6, 72, 1), (24, 40, 1))
]
CONVOLUTIONS.append(Convolution(9, 3, 31, 29, 5, 3, 3, dilation=(2, 1)))
OTHER_PLANNERS = (ladder.plan_wmma_naive, ladder.plan_wmma_shared, ladder.mma_sync, simt.plan_simt)


def launch_all_plans():
    import cupy

    from tcbench.cuda.device import get_current_gpu

    cupy.cuda.set_allocator(None)  # the pool would hide an out-of-bounds access inside a larger block
    gpu, launches = get_current_gpu(), []
    pairs = [(problem, plan_gemm) for problem in GEMM_PROBLEMS]
    pairs += [(problem, planner) for problem in GEMM_PROBLEMS[1:3] for planner in OTHER_PLANNERS]
    for problem, planner in pairs:
        with suppress(Unsupported):
            launches.append((problem, planner(problem.layout, gpu)))
    launches += [(problem, dispatch.plan_convolution(problem.kernel_layout, gpu)) for problem in CONVOLUTIONS]
    start_compiling([kernel.source for _, plan in launches for kernel in plan.kernels], gpu.architecture)
    for problem, plan in launches:
        allocations, addresses = [], {}
        for name, operand in problem.operands.items():
            size_bytes = round_up(
                operand.span * operand.data_type.size, VECTOR_BYTES if problem in PADDED_GEMMS else 1
            )
            allocations.append(cupy.cuda.alloc(size_bytes))
            allocations[-1].memset(0x3C, size_bytes)
            addresses[name] = allocations[-1].ptr + operand.offset * operand.data_type.size
        is_gemm = isinstance(problem, Gemm)
        plan.launch(
            Binding(alpha=problem.alpha, beta=problem.beta, **addresses)
            if is_gemm
            else Binding(*addresses.values())
        )
        cupy.cuda.runtime.deviceSynchronize()
    print(f"launched {len(launches)} plans")


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="compute-sanitizer is not on PATH")
def test_memcheck_reports_no_errors():
    script = "from tests.kernels.test_sanitizer import launch_all_plans; launch_all_plans()"
    # cuda-bindings queries the driver for newer functions; the resulting API errors are expected.
    options = ["--tool", "memcheck", "--report-api-errors", "no", "--print-limit", "3"]
    command = ["compute-sanitizer", *options, sys.executable, "-c", script]
    output = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    assert "launched" in output.stdout, output.stdout + output.stderr
    assert "ERROR SUMMARY: 0 errors" in output.stdout, output.stdout
