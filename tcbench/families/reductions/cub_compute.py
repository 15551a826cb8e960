"""CUB's device-wide sums and scan, through cuda.compute."""

from functools import partial
from typing import Any

import cupy
import numpy as np
from cuda import compute

from tcbench.common.dtypes import Array
from tcbench.common.sizes import ceil_div
from tcbench.core.implementation import Arrays, Call
from tcbench.families.reductions.problem import SegmentedProblem

_ZERO = np.zeros(1, np.float32)  # its type is the accumulator's
_MAX_SEGMENTS = 2**31 - 1
_SPAN = 2**15  # elements per partial sum in the two-phase reduction


def prepare_candidates(
    problem: SegmentedProblem, arrays: Arrays, max_single_block_length: int
) -> dict[str, Call]:
    x, out, length, segment_count = arrays.x, arrays.out, problem.segment, problem.segments.segment_count
    if segment_count == 1 and problem.is_scan:
        return {
            "DeviceScan": _bind_algorithm(
                compute.make_inclusive_scan, x.size, d_in=x, d_out=out, init_value=_ZERO
            )
        }
    if segment_count == 1:
        return {
            "DeviceReduce": _bind_algorithm(compute.make_reduce_into, x.size, d_in=x, d_out=out, h_init=_ZERO)
        }
    calls: dict[str, Call] = {}
    if problem.is_scan or segment_count > _MAX_SEGMENTS:
        return calls
    if length <= max_single_block_length:
        offsets = _compute_offsets(x.size, length, length)
        calls["DeviceSegmentedReduce, offsets and their longest"] = _bind_segmented_sum(
            x, out, offsets, length
        )
        calls["DeviceSegmentedReduce, offsets"] = _bind_segmented_sum(x, out, offsets, max_length=None)
    if length > _SPAN:
        # CUB's fixed-size entry point splits long segments like this, and cuda.compute's does not.
        split_count = ceil_div(length, _SPAN)
        partials = cupy.empty(segment_count * split_count, np.float32)
        phases = (
            _bind_segmented_sum(x, partials, _compute_offsets(x.size, length, _SPAN), _SPAN),
            _bind_segmented_sum(
                partials, out, _compute_offsets(partials.size, split_count, split_count), split_count
            ),
        )
        calls["DeviceSegmentedReduce, two phases"] = lambda: [phase() for phase in phases]
    return calls


def _compute_offsets(element_count: int, segment_length: int, span: int) -> tuple[Any, Any]:
    """Returns the start offsets and the end offsets of every span of every segment."""
    split_count = ceil_div(segment_length, span)
    index = cupy.arange(ceil_div(element_count, segment_length) * split_count + 1)
    offsets = cupy.minimum(index // split_count * segment_length + index % split_count * span, element_count)
    offsets = offsets.astype(np.int32 if element_count < 2**31 else np.int64)
    return offsets[:-1], offsets[1:]


def _bind_segmented_sum(x: Array, out: Array, offsets: tuple[Any, Any], max_length: int | None) -> Call:
    starts, ends = offsets
    operands = {"d_in": x, "d_out": out, "start_offsets_in": starts, "end_offsets_in": ends, "h_init": _ZERO}
    algorithm = compute.make_segmented_reduce(op=compute.OpKind.PLUS, **operands)
    return _bind_temp_storage(
        partial(algorithm, **operands, num_segments=out.size, max_segment_size=max_length)
    )


def _bind_algorithm(make_algorithm: Any, element_count: int, **operands: Any) -> Call:
    return _bind_temp_storage(
        partial(make_algorithm(op=compute.OpKind.PLUS, **operands), **operands, num_items=element_count)
    )


def _bind_temp_storage(algorithm: Any) -> Call:
    """Called with `temp_storage=None`, an algorithm returns the required size in bytes."""
    call = partial(algorithm, op=compute.OpKind.PLUS, stream=cupy.cuda.get_current_stream())
    return partial(call, temp_storage=cupy.empty(max(call(temp_storage=None), 1), np.uint8))
