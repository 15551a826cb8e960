"""Forward convolution as an implicit GEMM on Hopper, with TMA im2col loads. See gemm/hopper/window.cuh."""

from dataclasses import replace
from functools import lru_cache, partial

from tcbench.common.sizes import LINE_BYTES, round_up
from tcbench.convolution.layout import ConvolutionLayout, Pair, build_gemm_layout, build_group_matrix
from tcbench.cuda.device import Gpu
from tcbench.cuda.plan import Plan
from tcbench.cuda.tensor_map import (
    CORNER_RANGE,
    MAX_TAP_OFFSET,
    MAX_TRAVERSAL_STRIDE,
    ImageShape,
    TensorShape,
)
from tcbench.gemm.hopper.candidates import Candidate, list_single_pass_candidates
from tcbench.gemm.hopper.cost_model import Costs, estimate_total_time_us
from tcbench.gemm.hopper.launch import WindowedOperands, build_divisor, plan_aligned_gemm
from tcbench.gemm.hopper.params import Window
from tcbench.gemm.layout import Binding, GemmLayout
from tcbench.gemm.packing import plan_with_packing
from tcbench.gemm.transpose import plan_oriented


def supports_layout(layout: ConvolutionLayout, gpu: Gpu) -> bool:
    first_corner, last_corner = _compute_corners(layout)
    max_tap_offset = max(-first_corner[axis] - last_corner[axis] for axis in (0, 1))
    are_corners_in_range = all(corner in CORNER_RANGE for corner in (*first_corner, *last_corner))
    is_encodable = are_corners_in_range and max_tap_offset <= MAX_TAP_OFFSET
    return gpu.is_hopper and is_encodable and max(layout.stride) <= MAX_TRAVERSAL_STRIDE


def has_cross_group_reads(layout: ConvolutionLayout) -> bool:
    """Whether a tap's last K tile includes channels of the next group, which are multiplied by zero."""
    has_partial_tile = layout.group_channels * layout.data_type.size % LINE_BYTES > 0
    return layout.groups > 1 and has_partial_tile and build_gemm_layout(layout).a.has_aligned_rows


def plan_implicit_gemm(layout: ConvolutionLayout, gpu: Gpu, precedes_repair: bool) -> Plan[Binding]:
    tensors = replace(build_gemm_layout(layout), precedes_repair=precedes_repair)
    return plan_with_packing(tensors, gpu, partial(_plan_aligned_convolution, layout), k_major_only=True)


@lru_cache(maxsize=1024)
def _select_fastest_candidate(layout: ConvolutionLayout, gpu: Gpu) -> Candidate:
    implicit_layout = _build_implicit_layout(layout)
    # Filter windows overlap, so the memory traffic is smaller than the implicit matrices.
    stored_fraction = (layout.x_size + layout.w_size) / (
        (implicit_layout.m + implicit_layout.n) * implicit_layout.k * implicit_layout.batch
    )
    costs = replace(Costs(), line_from_memory=Costs.line_from_memory * min(stored_fraction, 1))
    return min(
        list_single_pass_candidates(implicit_layout, gpu),
        key=lambda candidate: estimate_total_time_us((candidate,), gpu, costs),
    )


def _build_implicit_layout(layout: ConvolutionLayout) -> GemmLayout:
    """Returns the GEMM that the kernel computes, as if its operands were materialized."""
    tensors = build_gemm_layout(layout)
    k = layout.r * layout.s * round_up(tensors.k, LINE_BYTES // layout.data_type.size)
    a, b = (build_group_matrix(layout, rows, k, k) for rows in (tensors.c.rows, tensors.c.columns))
    return replace(tensors, a=a, b=b.transposed)


def _plan_aligned_convolution(layout: ConvolutionLayout, tensors: GemmLayout, gpu: Gpu) -> Plan[Binding]:
    candidate, operands = _select_fastest_candidate(layout, gpu), _describe_operands(layout, tensors)
    if candidate.is_transposed:
        operands = operands._replace(a=operands.b, b=operands.a)
    implicit_layout = replace(
        _build_implicit_layout(layout),
        follows_packing=tensors.follows_packing,
        precedes_repair=tensors.precedes_repair,
    )
    planner = partial(plan_aligned_gemm, tiling=candidate.tiling, windowed=operands)
    gemm_plan = plan_oriented(planner, candidate.is_transposed, implicit_layout, gpu)
    return replace(gemm_plan, label=f"implicit GEMM, {gemm_plan.label}")


def _compute_corners(layout: ConvolutionLayout) -> tuple[Pair, Pair]:
    """Returns `first_corner` and `last_corner` of the ImageShape."""
    (padding_y, padding_x), (dilation_y, dilation_x) = layout.padding, layout.dilation
    last_corner = padding_x - (layout.s - 1) * dilation_x, padding_y - (layout.r - 1) * dilation_y
    return (-padding_x, -padding_y), last_corner


def _describe_operands(layout: ConvolutionLayout, tensors: GemmLayout) -> WindowedOperands:
    element_bytes, tap_count, channels = layout.data_type.size, layout.r * layout.s, tensors.k
    first_corner, last_corner = _compute_corners(layout)
    # In x, a pixel holds the channels of all groups. After packing, each group has separate images.
    has_separate_groups = tensors.a.batch_stride >= tensors.a.row_stride
    image = ImageShape(
        element_bytes=element_bytes,
        channels=channels if has_separate_groups else layout.c,
        width=layout.w,
        height=layout.h,
        images=layout.n * (layout.groups if has_separate_groups else 1),
        pixel_stride=tensors.a.row_stride * element_bytes,
        first_corner=first_corner,
        last_corner=last_corner,
        traversal_strides=layout.stride[::-1],
        box_rows=0,
    )
    tap_stride = tensors.b.column_stride * element_bytes
    filters = TensorShape(
        element_bytes, channels, layout.k, tap_count, tap_count * tap_stride, tap_stride, box_rows=0
    )
    k_tiles_per_tap = _build_implicit_layout(layout).k // tap_count * element_bytes // LINE_BYTES
    window = Window(
        output_width=build_divisor(layout.q),
        output_height=build_divisor(layout.p),
        filter_width=build_divisor(layout.s),
        k_tiles_per_tap=build_divisor(k_tiles_per_tap),
        stride=layout.stride[::-1],
        padding=layout.padding[::-1],
        dilation=layout.dilation[::-1],
        first_tap=tap_count - 1 if layout.flipped else 0,
        tap_step=-1 if layout.flipped else 1,
        group_channels=0 if has_separate_groups else channels,
        group_images=layout.n if has_separate_groups else 0,
        group_filters=tensors.c.columns,
    )
    return WindowedOperands(image, filters, window)
