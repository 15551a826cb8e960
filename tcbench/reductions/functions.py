"""The public sums and scans: they run the kernels of the `tcbench` implementation on the caller's arrays."""

import operator
from dataclasses import dataclass
from functools import lru_cache
from math import prod

from tcbench.common.dtypes import Array, DataType
from tcbench.common.sizes import VECTOR_BYTES, ceil_div
from tcbench.cuda.arrays import (
    ArrayLayout,
    Footprint,
    describe_matching_array,
    find_data_type,
    get_array_library,
    require_no_overlap,
)
from tcbench.cuda.device import get_gpu
from tcbench.cuda.plan import Plan
from tcbench.cuda.views import View
from tcbench.reductions import scans, sums
from tcbench.reductions.layout import INPUT_TYPES, Addresses, Segments


@dataclass(frozen=True, slots=True)
class _CallPlan:
    """The part of a call that does not depend on addresses."""

    out_shape: tuple[int, ...]
    x: Footprint
    out: Footprint
    plan: Plan[Addresses] | None
    negates_result: bool  # exactly one of x and out is a negated view


def segmented_sum(x: Array, size: int, out: Array | None = None) -> Array:
    """Returns the float32 sum of each `size` consecutive values of `x`, in `out` if it is given.

    The work is queued on the current stream of the arrays' library.

    Args:
        x: A contiguous float16 or bfloat16 CUDA array of CuPy, PyTorch or any library with DLPack. It is read
            in row-major order.
        size: The segment length, at least 1. The last segment may be shorter.
        out: A contiguous float32 vector with one element per segment. It must not overlap `x`.

    Raises:
        TypeError: An argument's type or dtype is unsupported, or the arrays' libraries differ.
        ValueError: `size` is less than 1, an array is not contiguous or requires gradients, or `out` has an
            incorrect shape, is on another device or overlaps `x`.
    """
    return _run_segmented(x, size, out, is_scan=False)


def segmented_cumsum(x: Array, size: int, out: Array | None = None) -> Array:
    """Returns the inclusive prefix sums of each `size` consecutive values of `x`, in `out` if it is given.

    The sums are accumulated in float32. The result, like `out`, has the shape and dtype of `x`.
    `x`, `size`, the stream, `TypeError` and `ValueError` are as for `segmented_sum`.
    """
    return _run_segmented(x, size, out, is_scan=True)


def _run_segmented(x: Array, size: int, out: Array | None, is_scan: bool) -> Array:
    library = get_array_library(x, "x")
    x_layout, x_address = library.describe_array(x)
    device, out_layout, out_address = x_layout.device, None, 0
    if out is not None:
        out_layout, out_address = describe_matching_array(out, "out", library, device, "x")
    if not hasattr(size, "__index__"):
        raise TypeError(f"size must be an integer, got {size!r}")
    misalignments = x_address % VECTOR_BYTES, out_address % VECTOR_BYTES
    call_plan = _build_call_plan(x_layout, out_layout, misalignments, operator.index(size), is_scan)

    with library.use_stream(device):
        if out is None:
            out_type = call_plan.out.view.data_type
            out, out_address = library.allocate_array(call_plan.out_shape, out_type, device)
        elif call_plan.plan:
            require_no_overlap(call_plan.x, x_address, call_plan.out, out_address)
        if call_plan.plan:
            addresses = tuple.__new__(Addresses, (x_address, out_address))  # faster than the constructor
            call_plan.plan.launch(addresses)
        if call_plan.negates_result:
            out.neg_()
        return library.finalize_result(out, first_input=x)


@lru_cache(maxsize=1024)
def _build_call_plan(
    x: ArrayLayout, out: ArrayLayout | None, misalignments: tuple[int, int], size: int, is_scan: bool
) -> _CallPlan:
    data_type = find_data_type(x.dtype)
    if data_type is None or data_type not in INPUT_TYPES.values():
        raise TypeError(f"x must be float16 or bfloat16, got {x.dtype}")
    if size < 1:
        raise ValueError(f"size must be at least 1, got {size}")
    _require_contiguous("x", x, data_type, misalignments[0])
    element_count = prod(x.shape)
    out_shape, out_type = (
        (x.shape, data_type) if is_scan else ((ceil_div(element_count, size),), DataType.FP32)
    )
    if out:
        if find_data_type(out.dtype) is not out_type:
            raise TypeError(f"out must have dtype {out_type.dtype_name}, got {out.dtype}")
        if out.shape != out_shape:
            raise ValueError(f"out must have shape {out_shape}, got {out.shape}")
        _require_contiguous("out", out, out_type, misalignments[1])
    x_misalignment, out_misalignment = (offset // data_type.size for offset in misalignments)
    segments = Segments(
        data_type, element_count, min(size, element_count), x_misalignment, out_misalignment * is_scan
    )
    planner = scans.plan_scan if is_scan else sums.plan_sum
    plan = planner(segments, get_gpu(x.device)) if element_count else None
    x_footprint = Footprint.from_view("x", View.make_contiguous(data_type, (element_count,)))
    out_footprint = Footprint.from_view("out", View.make_contiguous(out_type, (prod(out_shape),)))
    negates_result = x.is_negated ^ (out is not None and out.is_negated)
    return _CallPlan(out_shape, x_footprint, out_footprint, plan, negates_result)


def _require_contiguous(name: str, array: ArrayLayout, data_type: DataType, misalignment: int) -> None:
    if misalignment % data_type.size:
        raise ValueError(f"the address of {name} must be a multiple of {data_type.size} bytes")
    for axis, (length, stride) in enumerate(zip(array.shape, array.strides, strict=True)):
        if length > 1 and all(array.shape) and stride != data_type.size * prod(array.shape[axis + 1 :]):
            raise ValueError(f"{name} must be contiguous in row-major order, got strides {array.strides}")
