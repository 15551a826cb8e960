"""GEMM on the CPU. BLAS has only FP32 and FP64, so other types are widened and rounded inside the call."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tcbench.common.dtypes import Array, DataType
from tcbench.core.implementation import Arrays, Call, Prepared
from tcbench.families.gemm.problem import Gemm

_ROW_MAJOR, _NO_TRANSPOSE, _TRANSPOSE = 101, 111, 112


@cache
def _load_library() -> ctypes.CDLL:
    import scipy_openblas64

    return ctypes.CDLL(str(Path(scipy_openblas64.get_lib_dir(), scipy_openblas64.get_library(fullname=True))))


def prepare_openblas(problem: Gemm, arrays: Arrays) -> Prepared:
    precision = problem.precision
    # Every sum of int8 products is exact in FP64.
    compute_type = DataType.FP64 if precision.input in (DataType.FP64, DataType.INT8) else DataType.FP32
    operands = (arrays.a, arrays.b, arrays.c)
    a, b, c = (x if x.dtype == compute_type.dtype else np.empty_like(x, compute_type.dtype) for x in operands)
    widenings = [(wide, x) for wide, x in zip((a, b, c), operands, strict=True) if wide is not x]
    if c is not arrays.c and not problem.beta:
        widenings.pop()
    multiply = _bind_blas_call(problem, a, b, c)
    has_scales = "scale_a" in problem.operands

    def call() -> None:
        for wide, narrow in widenings:
            np.copyto(wide, narrow, casting="unsafe")
        if has_scales:
            np.multiply(a, arrays.scale_a * arrays.scale_b, out=a)
        multiply()
        if c is not arrays.c:
            np.copyto(arrays.c, c, casting="unsafe")

    _load_library().scipy_openblas_set_num_threads64_(arrays.settings.cpu_threads)
    thread_count = _load_library().scipy_openblas_get_num_threads64_()
    return Prepared(
        {f"{thread_count} thread{'s' * (thread_count > 1)}, computes in {compute_type.name}": call}
    )


def _bind_blas_call(problem: Gemm, a: Array, b: Array, c: Array) -> Call:
    c_real, type_prefix = (ctypes.c_double, "d") if a.dtype == np.float64 else (ctypes.c_float, "s")
    c_integer, is_batched = ctypes.c_int64, problem.batch > 1

    def describe_matrix(x: Array) -> tuple[int, list[Any]]:
        """Returns the BLAS transposition flag of `x`, and its address and stride arguments."""
        rows, columns = x.shape[-2:]
        row_stride, column_stride = (stride // x.itemsize for stride in x.strides[-2:])
        is_row_major = columns == 1 or (column_stride == 1 and (rows == 1 or row_stride >= columns))
        leading_dimension = max(row_stride, columns) if is_row_major else max(column_stride, rows)
        strides = [leading_dimension, x.strides[0] // x.itemsize] if is_batched else [leading_dimension]
        return _NO_TRANSPOSE if is_row_major else _TRANSPOSE, [x.ctypes, *map(c_integer, strides)]

    (a_trans, a_arguments), (b_trans, b_arguments), (_, c_arguments) = map(describe_matrix, (a, b, c))
    operand_arguments = [
        c_real(problem.alpha),
        *a_arguments,
        *b_arguments,
        c_real(problem.beta),
        *c_arguments,
    ]
    if problem.n == 1 and not is_batched:
        stored_shape = (problem.m, problem.k) if a_trans == _NO_TRANSPOSE else (problem.k, problem.m)
        routine, arguments = "gemv", [a_trans, *map(c_integer, stored_shape), *operand_arguments]
    else:
        routine = "gemm_batch_strided" if is_batched else "gemm"
        sizes = map(c_integer, (problem.m, problem.n, problem.k))
        arguments = [a_trans, b_trans, *sizes, *operand_arguments, *[c_integer(problem.batch)] * is_batched]
    function = _load_library()[f"scipy_cblas_{type_prefix}{routine}64_"]
    function.restype = None
    return lambda: function(_ROW_MAJOR, *arguments)
