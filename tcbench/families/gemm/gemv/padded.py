"""tcu_scope's algorithm for a GEMV on tensor cores: a GEMM with 16 columns, of which 15 are zero."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tcbench.common.dtypes import DataType
from tcbench.common.sizes import ceil_div
from tcbench.core.implementation import Arrays, Call
from tcbench.cuda.kernel import Kernel
from tcbench.families.gemm.gemv.problem import Gemv
from tcbench.gemm.layout import Binding, GemmLayout, Matrix

_COLUMNS = 16
_PAD_KERNEL = Kernel("gemv/padding.cu", "pad_vector", PADDED_COLUMNS=_COLUMNS)
_EXTRACT_KERNEL = Kernel("gemv/padding.cu", "extract_column", PADDED_COLUMNS=_COLUMNS)
KERNELS = (_PAD_KERNEL, _EXTRACT_KERNEL)


def build_padded_layout(problem: Gemv) -> GemmLayout:
    x, y = (Matrix(DataType.FP16, rows, _COLUMNS, _COLUMNS, 1) for rows in (problem.k, problem.m))
    return replace(problem.layout, b=x, c=y)


def bind_padded_gemm(problem: Gemv, arrays: Arrays, bind_gemm: Callable[[GemmLayout, Binding], Call]) -> Call:
    """The copies depend on the inputs' values, so they are part of the call."""
    import cupy

    x, y = (cupy.empty((rows, _COLUMNS), np.float16) for rows in (problem.k, problem.m))
    multiply = bind_gemm(
        build_padded_layout(problem), problem.bind(arrays)._replace(b=x.data.ptr, c=y.data.ptr)
    )

    def launch_copy(kernel: Kernel, source: cupy.ndarray, target: cupy.ndarray) -> None:
        addresses, rows = (np.uint64(source.data.ptr), np.uint64(target.data.ptr)), len(source)
        kernel.launch(ceil_div(rows, kernel.load().block[0]), *addresses, np.uint32(rows))

    def call() -> None:
        launch_copy(_PAD_KERNEL, arrays.b, x)
        if problem.beta:
            launch_copy(_PAD_KERNEL, arrays.c, y)
        multiply()
        launch_copy(_EXTRACT_KERNEL, y, arrays.c)

    return call
