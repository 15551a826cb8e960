"""Registers the GEMV implementations. CUDA libraries are imported only when a case is prepared."""

from contextlib import suppress
from functools import partial

import numpy as np

from tcbench.common.errors import Unsupported
from tcbench.core.implementation import Arrays, Call, Prepared, implements
from tcbench.cuda.device import Gpu, get_current_gpu
from tcbench.cuda.kernel import Kernel
from tcbench.families.gemm import openblas
from tcbench.families.gemm.gemv import padded
from tcbench.families.gemm.gemv.problem import FAMILIES, Gemv
from tcbench.families.planned import register_planner
from tcbench.gemm import ladder
from tcbench.gemm.gemv import planner
from tcbench.gemm.layout import Binding, GemmLayout

register_planner("tcbench", planner.plan_gemv, *FAMILIES)


@implements(*FAMILIES, name="cublas_best")
def prepare_cublas_best(problem: Gemv, arrays: Arrays) -> Prepared:
    """Tries the product with one column and its transpose, for which cuBLAS has different kernels."""
    from tcbench.families.gemm.cublas import bind_all_candidates

    binding = problem.bind(arrays)
    candidates = {"cublasSgemv": _bind_sgemv(problem, binding)} if problem.family == "SGEMV" else {}
    forms = {"one column": _transpose_for_blas(problem, binding), "one row": (problem.layout, binding)}
    for form, product in forms.items():
        with suppress(Unsupported):
            candidates |= {f"{label}, {form}": call for label, call in bind_all_candidates(*product).items()}
    if not candidates:
        raise Unsupported("cuBLAS has no kernel for this layout or alignment")
    return Prepared(candidates)


@implements(*FAMILIES, name="cublas")
def prepare_cublas(problem: Gemv, arrays: Arrays) -> Call:
    """BLAS has no fp16 GEMV, so HGEMV uses cublasGemmEx with one column."""
    from tcbench.families.gemm.cublas import bind_default_call

    binding = problem.bind(arrays)
    if problem.family == "SGEMV":
        return _bind_sgemv(problem, binding)
    return bind_default_call(*_transpose_for_blas(problem, binding))


@implements("HGEMV", name="cublas_padded", kernels=lambda problem, gpu: padded.KERNELS)
def prepare_cublas_padded(problem: Gemv, arrays: Arrays) -> Call:
    from tcbench.families.gemm.cublas import bind_default_call

    return padded.bind_padded_gemm(problem, arrays, bind_default_call)


def _list_wmma_kernels(problem: Gemv, gpu: Gpu) -> tuple[Kernel, ...]:
    return *padded.KERNELS, *ladder.plan_wmma_naive(padded.build_padded_layout(problem), gpu).kernels


@implements("HGEMV", name="wmma_naive_padded", kernels=_list_wmma_kernels)
def prepare_wmma_naive_padded(problem: Gemv, arrays: Arrays) -> Call:
    def bind_gemm(layout: GemmLayout, binding: Binding) -> Call:
        return partial(ladder.plan_wmma_naive(layout, get_current_gpu()).launch, binding)

    return padded.bind_padded_gemm(problem, arrays, bind_gemm)


implements(*FAMILIES, name="openblas", place="cpu")(openblas.prepare_openblas)


def _transpose_for_blas(problem: Gemv, binding: Binding) -> tuple[GemmLayout, Binding]:
    """cuBLAS receives each product's transpose, so a product with one row has one column in cuBLAS."""
    return problem.layout.transposed, binding._replace(a=binding.b, b=binding.a)


def _bind_sgemv(problem: Gemv, binding: Binding) -> Call:
    from nvmath.bindings import cublas

    from tcbench.vendor import cublas as blas

    # In column-major terms, the stored A is N×M and already transposed.
    rows, columns = problem.stored_shape
    operation = cublas.Operation.N if problem.is_transposed else cublas.Operation.T
    scalars = np.array([binding.alpha, binding.beta], np.float32)
    arguments = (
        *(blas.get_handle(), operation, columns, rows, scalars.ctypes.data),
        *(binding.a, problem.lda or columns, binding.b, 1, scalars[1:].ctypes.data, binding.c, 1),
    )

    def call(keep_alive: object = scalars) -> None:
        cublas.sgemv(*arguments)

    return call
