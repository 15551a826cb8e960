"""GEMM through cuBLAS. It is column-major, so it computes Cᵀ = Bᵀ · Aᵀ, which needs no copies."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from nvmath.bindings import cublas, cublasLt

from tcbench.common.dtypes import DataType
from tcbench.common.errors import Unsupported
from tcbench.core.implementation import Call
from tcbench.gemm.layout import Binding, GemmLayout, Matrix
from tcbench.gemm.precisions import DGEMM, SGEMM
from tcbench.vendor import cublas as blas

_MAX_CANDIDATES = 64
_MAX_ALIGNMENT_BYTES = 256
_MAX_TINY_SIZE = 32  # up to this size, cuBLAS's kernels without tensor cores may be its fastest
_NO_KERNEL_MESSAGE = "cuBLAS has no kernel for this combination of data type, layout and alignment"
_COMPUTE_TYPES = {DataType.FP16: "16F", DataType.FP32: "32F", DataType.FP64: "64F", DataType.INT32: "32I"}
_EMULATED_COMPUTE_TYPES = {
    SGEMM: cublas.ComputeType.COMPUTE_32F_EMULATED_16BFX9,
    DGEMM: cublas.ComputeType.COMPUTE_64F_EMULATED_FIXEDPOINT,
}


class _BlasMatrix(NamedTuple):
    """A matrix's transpose in BLAS terms: `operation` applied to a column-major `rows` × `columns`."""

    operation: int
    rows: int
    columns: int
    leading_dimension: int
    batch_stride: int
    data_type: int


def _describe_matrix(matrix: Matrix) -> _BlasMatrix:
    is_row_major = matrix.column_stride == 1 and (matrix.row_stride >= matrix.columns or matrix.rows == 1)
    row_major = matrix if is_row_major else matrix.transposed
    operation = cublas.Operation.N if is_row_major else cublas.Operation.T
    leading_dimension = max(row_major.row_stride, row_major.columns)
    return _BlasMatrix(
        operation,
        row_major.columns,
        row_major.rows,
        leading_dimension,
        matrix.batch_stride,
        blas.DATA_TYPES[matrix.data_type],
    )


def _select_compute_type(layout: GemmLayout, tensor_cores: bool = True) -> int:
    name = _COMPUTE_TYPES[layout.precision.accumulator]
    # Only the pedantic types keep cuBLAS off the tensor cores; its default math mode does not.
    suffix = "_PEDANTIC" if not tensor_cores else "_FAST_TF32" if layout.precision.is_tf32 else ""
    return int(cublas.ComputeType[f"COMPUTE_{name}{suffix}"])


def _build_scalars(layout: GemmLayout, binding: Binding) -> Any:
    return np.array([binding.alpha, binding.beta]).astype(layout.precision.accumulator.dtype)


@contextmanager
def _translate_unsupported_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if blas.is_unsupported(error):
            raise Unsupported(_NO_KERNEL_MESSAGE) from error
        raise


def bind_default_call(layout: GemmLayout, binding: Binding, *, tensor_cores: bool = True) -> Call:
    """Returns cublasGemmEx with the default algorithm. It lacks fp8, which uses cuBLASLt's first choice."""
    if layout.precision.input is DataType.FP8:
        return next(iter(_bind_lt_candidates(layout, binding).values()))
    return _bind_gemm_ex(layout, binding, blas.get_handle(), _select_compute_type(layout, tensor_cores))


def _bind_gemm_ex(
    layout: GemmLayout,
    binding: Binding,
    handle: int,
    compute_type: int,
    algorithm: int = cublas.GemmAlgo.DEFAULT,
) -> Call:
    blas_a, blas_b, c = _describe_matrix(layout.b), _describe_matrix(layout.a), _describe_matrix(layout.c)
    scalars, is_batched = _build_scalars(layout, binding), layout.batch > 1

    def list_arguments(address: int, matrix: _BlasMatrix) -> tuple[int, ...]:
        return (address, matrix.data_type, matrix.leading_dimension, *[matrix.batch_stride] * is_batched)

    gemm = partial(
        cublas.gemm_strided_batched_ex if is_batched else cublas.gemm_ex,
        *(handle, blas_a.operation, blas_b.operation, layout.n, layout.m, layout.k),
        *(scalars.ctypes.data, *list_arguments(binding.b, blas_a), *list_arguments(binding.a, blas_b)),
        *(scalars[1:].ctypes.data, *list_arguments(binding.c, c), *[layout.batch] * is_batched),
        *(compute_type, algorithm),
    )

    def call(keep_alive: object = scalars) -> None:
        try:
            gemm()
        except cublas.cuBLASError:
            with _translate_unsupported_errors():
                raise

    return call


def _bind_lt_candidates(layout: GemmLayout, binding: Binding) -> dict[str, Call]:
    """Returns a call for each algorithm of cuBLASLt's heuristic with a large workspace, in rank order."""
    matrices = [_describe_matrix(matrix) for matrix in (layout.b, layout.a, layout.c)]
    with _translate_unsupported_errors():
        operation = _create_lt_operation(layout, binding, matrices)
        blas_a, blas_b, c = (_create_lt_layout(matrix, layout.batch) for matrix in matrices)
        preference = _create_lt_preference(binding)
        results, count = cublasLt.MatmulHeuristicResult(_MAX_CANDIDATES), np.zeros(1, np.int32)
        cublasLt.matmul_algo_get_heuristic(
            *(blas.get_lt_handle(), operation.pointer, blas_a.pointer, blas_b.pointer, c.pointer, c.pointer),
            *(preference.pointer, _MAX_CANDIDATES, results.ptr, count.ctypes.data),
        )
    scalars = _build_scalars(layout, binding)
    leading_arguments = (
        *(blas.get_lt_handle(), operation.pointer, scalars.ctypes.data),
        *(binding.b, blas_a.pointer, binding.a, blas_b.pointer),
        *(scalars[1:].ctypes.data, binding.c, c.pointer, binding.c, c.pointer),
    )
    workspace = blas.get_workspace().ptr

    def call(algorithm: int, keep_alive: object = (operation, blas_a, blas_b, c, scalars, results)) -> None:
        cublasLt.matmul(*leading_arguments, algorithm, workspace, blas.WORKSPACE_BYTES, 0)

    # Each result begins with its algorithm, and is valid only where its state is success.
    result_bytes = cublasLt.matmul_heuristic_result_dtype.itemsize
    candidates: dict[str, Call] = {
        f"cuBLASLt choice {rank + 1} of {count[0]}": partial(call, results.ptr + rank * result_bytes)
        for rank in range(count[0])
        if results[rank].state == 0
    }
    if not candidates:
        raise Unsupported(_NO_KERNEL_MESSAGE)
    return candidates


def bind_all_candidates(layout: GemmLayout, binding: Binding) -> dict[str, Call]:
    """Returns the cuBLASLt and cublasGemmEx candidates by label, except those that cuBLAS rejects."""
    candidates: dict[str, Call] = {}
    with suppress(Unsupported):
        candidates |= _bind_lt_candidates(layout, binding)
    if layout.precision.input is not DataType.FP8:
        candidates["cublasGemmEx default"] = bind_default_call(layout, binding)
        candidates |= _bind_optional_candidates(layout, binding)
    if max(layout.m, layout.n, layout.k) <= _MAX_TINY_SIZE and layout.precision.input.size == 2:
        candidates["cublasGemmEx without tensor cores"] = bind_default_call(
            layout, binding, tensor_cores=False
        )
    runnable = {}
    for label, call in candidates.items():
        with suppress(Unsupported), _translate_unsupported_errors():
            call()
            runnable[label] = call
    if not runnable:
        raise Unsupported(_NO_KERNEL_MESSAGE)
    return runnable


def _bind_optional_candidates(layout: GemmLayout, binding: Binding) -> dict[str, Call]:
    """Autotuning is experimental and emulation depends on the GPU, so any error status excludes them."""
    modes = {"autotuned": (blas.get_tuning_handle, _select_compute_type(layout), cublas.GemmAlgo.AUTOTUNE)}
    if emulation := _EMULATED_COMPUTE_TYPES.get(layout.precision):
        modes[emulation.name] = blas.get_emulating_handle, emulation, cublas.GemmAlgo.DEFAULT
    candidates = {}
    for name, (get_handle, compute_type, algorithm) in modes.items():
        with suppress(Unsupported, cublas.cuBLASError):
            call = _bind_gemm_ex(layout, binding, get_handle(), compute_type, algorithm)
            call()
            candidates[f"cublasGemmEx {name}"] = call
    return candidates


def _create_lt_operation(
    layout: GemmLayout, binding: Binding, matrices: list[_BlasMatrix]
) -> blas.Descriptor:
    attributes = cublasLt.MatmulDescAttribute
    scalar_type = blas.DATA_TYPES[layout.precision.accumulator]
    operation = blas.Descriptor("matmul_desc", _select_compute_type(layout), scalar_type)
    operation.set(attributes.TRANSA, matrices[0].operation)
    operation.set(attributes.TRANSB, matrices[1].operation)
    if binding.scale_a:  # FAST_ACCUM stays off: it disables FP32 accumulation
        operation.set(attributes.A_SCALE_POINTER, binding.scale_b)
        operation.set(attributes.B_SCALE_POINTER, binding.scale_a)
    return operation


def _create_lt_layout(matrix: _BlasMatrix, batch: int) -> blas.Descriptor:
    descriptor = blas.Descriptor(
        "matrix_layout", matrix.data_type, matrix.rows, matrix.columns, matrix.leading_dimension
    )
    if batch > 1:
        descriptor.set(cublasLt.MatrixLayoutAttribute.BATCH_COUNT, batch)
        descriptor.set(cublasLt.MatrixLayoutAttribute.STRIDED_BATCH_OFFSET, matrix.batch_stride)
    return descriptor


def _create_lt_preference(binding: Binding) -> blas.Descriptor:
    attributes = cublasLt.MatmulPreferenceAttribute
    preference = blas.Descriptor("matmul_preference")
    preference.set(attributes.MAX_WORKSPACE_BYTES, blas.WORKSPACE_BYTES)
    for operand, address in zip("ABCD", (binding.b, binding.a, binding.c, binding.c), strict=True):
        preference.set(
            attributes[f"MIN_ALIGNMENT_{operand}_BYTES"], min(address & -address, _MAX_ALIGNMENT_BYTES)
        )
    return preference
