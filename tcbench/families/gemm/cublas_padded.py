"""Pads an unaligned GEMM, calls cuBLAS and copies the result back. All three steps are timed."""

from ctypes import Structure, c_int64, c_uint32, c_uint64
from dataclasses import replace
from functools import partial
from typing import Any

from tcbench.common.sizes import LINE_BYTES, VECTOR_BYTES, ceil_div, round_up
from tcbench.core.implementation import Call
from tcbench.cuda.kernel import Kernel
from tcbench.gemm.layout import Binding, GemmLayout, Matrix

_THREADS, _THREAD_ELEMENTS = 256, 16
_MIN_LONG_ROW_LENGTH = 512


class StridedRows(Structure):
    _fields_ = (("data", c_uint64), ("row_stride", c_int64), ("batch_stride", c_int64))


class CopyParams(Structure):
    _fields_ = (
        ("source", StridedRows),
        ("target", StridedRows),
        *((name, c_uint32) for name in ("rows", "columns", "batch", "blocks_per_row", "log_lanes")),
    )


COPY_KERNELS = {
    size: Kernel("gemm/copy_rows.cu", "copy_rows", CopyParams, ELEMENT_BYTES=size) for size in (2, 4)
}


def bind_padded_candidates(layout: GemmLayout, binding: Binding) -> dict[str, Call]:
    """cuBLAS checks sizes as well as strides, so each size that is a stored row's length is zero-padded."""
    import cupy

    from tcbench.families.gemm.cublas import bind_all_candidates

    element_bytes = layout.a.data_type.size
    m = layout.m if layout.a_is_k_major else _pad_length(layout.m, element_bytes)
    n = _pad_length(layout.n, element_bytes)
    k = _pad_length(layout.k, element_bytes) if layout.a_is_k_major or layout.b_is_k_major else layout.k
    input_copies: list[Call] = []
    output_copies: list[Call] = []
    matrices: dict[str, Any] = {}
    storages = {}
    for name, rows, columns in (("a", m, k), ("b", k, n), ("c", m, n)):
        matrix = getattr(layout, name)
        is_row_major = matrix.column_stride == 1
        row_major = matrix if is_row_major else matrix.transposed
        shape = (rows, columns) if is_row_major else (columns, rows)
        if (row_major.rows, row_major.columns) == shape and row_major.has_aligned_rows:
            continue
        # Nothing writes the padding of A or B, so it is zeroed once.
        storages[name] = cupy.zeros((layout.batch, *shape), f"u{matrix.data_type.size}")
        padded = Matrix(matrix.data_type, *shape, shape[1], 1, shape[0] * shape[1])
        matrices[name] = padded if is_row_major else padded.transposed
        original_rows = StridedRows(getattr(binding, name), row_major.row_stride, row_major.batch_stride)
        padded_rows = StridedRows(storages[name].data.ptr, padded.row_stride, padded.batch_stride)
        if name != "c" or layout.reads_c:
            input_copies.append(_bind_copy(original_rows, padded_rows, row_major, layout.batch))
        if name == "c":
            output_copies.append(_bind_copy(padded_rows, original_rows, row_major, layout.batch))

    def run_steps(multiply: Call, keep_alive: object = storages) -> None:
        for step in (*input_copies, multiply, *output_copies):
            step()

    addresses = {name: storage.data.ptr for name, storage in storages.items()}
    candidates = bind_all_candidates(replace(layout, **matrices), binding._replace(**addresses))
    return {label: partial(run_steps, multiply) for label, multiply in candidates.items()}


def _pad_length(length: int, element_bytes: int) -> int:
    """Rounds up an unaligned `length`; a long one to full cache lines, which cuBLAS reads faster."""
    if length * element_bytes % VECTOR_BYTES == 0:
        return length
    return round_up(length, (LINE_BYTES if length >= _MIN_LONG_ROW_LENGTH else VECTOR_BYTES) // element_bytes)


def _bind_copy(source: StridedRows, target: StridedRows, row_major: Matrix, batch: int) -> Call:
    log_lanes = (min(ceil_div(row_major.columns, _THREAD_ELEMENTS), _THREADS) - 1).bit_length()
    blocks_per_row = ceil_div(row_major.columns, _THREAD_ELEMENTS << log_lanes)
    params = CopyParams(source, target, row_major.rows, row_major.columns, batch, blocks_per_row, log_lanes)
    block_count = blocks_per_row * ceil_div(batch * row_major.rows, _THREADS >> log_lanes)
    return partial(COPY_KERNELS[row_major.data_type.size].launch, block_count, bytes(params))
