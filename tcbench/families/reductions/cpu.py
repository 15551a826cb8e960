"""Sums and scans on the CPU. Numba has no 16-bit floats, so the loops convert the bit patterns."""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numba
import numpy as np

from tcbench.common.dtypes import Array, DataType
from tcbench.common.sizes import ceil_div
from tcbench.core.implementation import Arrays, Prepared
from tcbench.families.reductions.problem import SegmentedProblem

_CHUNK_SIZE = 2**14  # longer segments are split, so that all threads have work


def _compile_with_numba[FunctionT: Callable[..., Any]](**options: bool) -> Callable[[FunctionT], FunctionT]:
    return cast(Callable[[FunctionT], FunctionT], numba.njit(**options))


@cache
def _build_float32_table(data_type: DataType) -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(2**16, dtype=np.uint16).view(data_type.dtype).astype(np.float32)


@_compile_with_numba()
def _round_to_16_bits(value: np.float32, is_fp16: bool) -> int:
    """Returns the bits of the nearest fp16 or bf16 value, with ties to even."""
    bits = int(np.float32(value).view(np.uint32))
    sign, magnitude = bits >> 16 & 0x8000, bits & 0x7FFFFFFF
    if magnitude > 0x7F800000:
        return 0x7FFF
    if not is_fp16:
        return sign | (magnitude + 0x7FFF + (magnitude >> 16 & 1)) >> 16
    if abs(value) < 2.0**-14:
        return sign | int(np.rint(abs(value) * 2.0**24))
    rebiased = magnitude - ((127 - 15) << 23)
    return sign | min((rebiased + 0xFFF + (rebiased >> 13 & 1)) >> 13, 0x7C00)


@_compile_with_numba()
def _compute_chunk_bounds(
    index: Any, split_count: int, segment_length: int, element_count: int
) -> tuple[int, int]:
    segment_begin = index // split_count * segment_length
    begin = segment_begin + index % split_count * _CHUNK_SIZE
    return begin, min(begin + _CHUNK_SIZE, segment_begin + segment_length, element_count)


@_compile_with_numba(parallel=True, fastmath=True)
def _sum_chunks(x: Array, table: Array, segment_length: int, split_count: int, totals: Array) -> None:
    for index in numba.prange(totals.size):
        begin, end = _compute_chunk_bounds(np.int64(index), split_count, segment_length, x.size)
        total = np.float32(0)
        for bits in x[begin:end]:
            total += table[bits]
        totals[index] = total


@_compile_with_numba(parallel=True)
def _scan_chunks(
    x: Array,
    table: Array,
    segment_length: int,
    split_count: int,
    prefix_sums: Array,
    is_fp16: bool,
    out: Array,
) -> None:
    for unsigned_index in numba.prange(prefix_sums.size):
        index = np.int64(unsigned_index)
        begin, end = _compute_chunk_bounds(index, split_count, segment_length, x.size)
        total = prefix_sums[index - 1] if index % split_count else np.float32(0)
        for i in range(begin, end):
            total += table[x[i]]
            out[i] = _round_to_16_bits(total, is_fp16)


def prepare_numba(problem: SegmentedProblem, arrays: Arrays) -> Prepared:
    data_type, split_count = problem.segments.data_type, ceil_div(problem.segment, _CHUNK_SIZE)
    inputs = arrays.x.view(np.uint16), _build_float32_table(data_type), problem.segment, split_count
    totals = np.empty((problem.segments.segment_count, split_count), np.float32)

    def compute_sums() -> None:
        _sum_chunks(*inputs, totals.ravel() if split_count > 1 else arrays.out)
        if split_count > 1:
            totals.sum(axis=1, out=arrays.out)

    def compute_scan() -> None:
        if split_count > 1:
            _sum_chunks(*inputs, totals.ravel())
            totals.cumsum(axis=1, out=totals)
        _scan_chunks(*inputs, totals.ravel(), data_type is DataType.FP16, arrays.out.view(np.uint16))

    thread_count = min(arrays.settings.cpu_threads, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(thread_count)
    return Prepared(
        {
            f"{thread_count} thread{'s' * (thread_count > 1)}": compute_scan
            if problem.is_scan
            else compute_sums
        }
    )
