"""Registers the GEMM implementations. CUDA libraries are imported only when a case is prepared."""

import numpy as np

from tcbench.core.implementation import Arrays, Call, Prepared, implements
from tcbench.cuda.device import get_current_gpu
from tcbench.families.gemm import cutlass, openblas
from tcbench.families.gemm.cublas_padded import COPY_KERNELS, bind_padded_candidates
from tcbench.families.gemm.problem import Gemm
from tcbench.families.planned import register_planner
from tcbench.gemm import ladder
from tcbench.gemm.dispatch import plan_gemm
from tcbench.gemm.precisions import FAMILIES

register_planner("tcbench", plan_gemm, *FAMILIES)


@implements(*FAMILIES, name="cublas_best")
def prepare_cublas_best(problem: Gemm, arrays: Arrays) -> Prepared:
    from tcbench.families.gemm.cublas import bind_all_candidates

    return Prepared(bind_all_candidates(problem.layout, problem.bind(arrays)))


@implements(*FAMILIES, name="cublas")
def prepare_cublas(problem: Gemm, arrays: Arrays) -> Call:
    from tcbench.families.gemm.cublas import bind_default_call

    return bind_default_call(problem.layout, problem.bind(arrays))


# TF32 and fp8 exist only on tensor cores, and SGEMM never uses them.
@implements("HGEMM", "BF16GEMM", "INT8GEMM", "DGEMM", name="cublas_no_tensor_cores")
def prepare_cublas_no_tensor_cores(problem: Gemm, arrays: Arrays) -> Call:
    from tcbench.families.gemm.cublas import bind_default_call

    return bind_default_call(problem.layout, problem.bind(arrays), tensor_cores=False)


def _is_unaligned(problem: Gemm) -> bool:
    return not all(matrix.is_aligned for matrix in (problem.layout.a, problem.layout.b, problem.layout.c))


@implements(
    "HGEMM",
    "BF16GEMM",
    name="cublas_padded",
    applies=_is_unaligned,
    kernels=lambda problem, gpu: [*COPY_KERNELS.values()],
)
def prepare_cublas_padded(problem: Gemm, arrays: Arrays) -> Prepared:
    return Prepared(bind_padded_candidates(problem.layout, problem.bind(arrays)))


@implements("HGEMM", "SGEMM", "DGEMM", name="cublas_with_transfers", place="gpu_from_host")
def prepare_cublas_with_transfers(problem: Gemm, arrays: Arrays) -> Prepared:
    """The cost for NumPy arrays: an upload from pageable memory, the default call, and a download."""
    import cupy

    from tcbench.families.gemm.cublas import bind_default_call

    host, device = {}, {}
    for name, operand in problem.operands.items():
        span = operand.span - operand.offset
        array = getattr(arrays, name)
        host[name] = np.lib.stride_tricks.as_strided(array, (span,), (array.itemsize,))
        device[name] = cupy.empty(operand.span, array.dtype)[operand.offset :]
    multiply = bind_default_call(problem.layout, problem.bind(Arrays(**device)))
    # The download includes C's padding, so a padded C must also be uploaded.
    uploaded_names = ("a", "b", "c") if problem.beta or problem.ldc else ("a", "b")

    def call() -> None:
        for name in uploaded_names:
            device[name].set(host[name])
        multiply()
        device["c"].get(out=host["c"])

    return Prepared({"pageable host memory": call})


register_planner("wmma_naive", ladder.plan_wmma_naive, "HGEMM")
register_planner("wmma_shared", ladder.plan_wmma_shared, *ladder.WMMA_MIN_CAPABILITIES)
register_planner("mma_sync", ladder.mma_sync, *ladder.MMA_SYNC_MIN_CAPABILITIES)


def _register_cutlass_shape(shape: str) -> None:
    precisions = [precision for precision, shapes in cutlass.SHAPES_BY_PRECISION.items() if shape in shapes]

    @implements(
        *dict.fromkeys(precision.family for precision in precisions),
        name=f"cutlass_sm80_{shape}",
        kernels=lambda problem, gpu: cutlass.plan_cutlass(problem.layout, gpu, shape).kernels,
        applies=lambda problem: problem.precision in precisions,
    )
    def prepare_cutlass(problem: Gemm, arrays: Arrays) -> Prepared:
        plan = cutlass.plan_cutlass(problem.layout, get_current_gpu(), shape)
        return Prepared({plan.label: plan.bind(problem.bind(arrays))})


for _shape in cutlass.TILINGS:
    _register_cutlass_shape(_shape)
implements(*FAMILIES, name="openblas", place="cpu")(openblas.prepare_openblas)
