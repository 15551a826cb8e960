"""Selects the algorithm of a forward convolution. A `Binding`'s a, b and c are x, w and y."""

from ctypes import Structure, c_uint32, c_uint64
from dataclasses import replace

from tcbench.common.errors import Unsupported
from tcbench.common.sizes import LINE_BYTES, ceil_div, round_up
from tcbench.common.validation import MAX_SIZE
from tcbench.convolution import depthwise, direct, im2col, implicit_gemm
from tcbench.convolution.group_repair import add_group_repair
from tcbench.convolution.layout import ConvolutionLayout, build_gemm_layout
from tcbench.convolution.params import make_params_packer
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel, allocate_workspace
from tcbench.cuda.plan import Plan
from tcbench.gemm.dispatch import plan_gemm
from tcbench.gemm.layout import Binding

_FEW_CHANNELS, _TILE_ROWS = 16, 64
_DIRECT_LIMITS = (32, 256), (48, 64)  # alternative maxima of (channels, filters) per group
_MAX_MERGED_FILTERS = 256
_MERGE_THREADS = 256


class MergeParams(Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("filters", "merged")),
        *((name, c_uint32) for name in ("element_count", "group_channels", "group_taps", "merged_groups")),
    )


_MERGE_KERNEL = Kernel("convolution/merge_groups.cu", "merge_groups", MergeParams)


def plan_convolution(layout: ConvolutionLayout, gpu: Gpu, *, is_merged: bool = False) -> Plan[Binding]:
    """Returns the plan for `layout` on `gpu`. Raises `Unsupported` if a size exceeds the kernels' limits.

    With `is_merged`, the caller repairs the outputs that an Inf or NaN of another group has reached.
    """
    tensors, line_elements = build_gemm_layout(layout), LINE_BYTES // layout.data_type.size
    padded_weight_count = layout.k * layout.r * layout.s * round_up(tensors.k, line_elements)
    if max(tensors.c.rows, tensors.a.rows * layout.groups, padded_weight_count) > MAX_SIZE:
        raise Unsupported(f"the convolution kernels support at most {MAX_SIZE} pixels and {MAX_SIZE} weights")
    if depthwise.supports_layout(layout):
        return depthwise.plan_depthwise(layout, gpu)
    if _should_use_direct(layout, gpu):
        return direct.plan_direct(layout, gpu)
    is_pointwise = (layout.r, layout.s, *layout.stride) == (1, 1, 1, 1) and not any(layout.padding)
    # In a single wave, partly empty tiles cost less than an extra launch that would fill them.
    is_tiny = layout.groups * ceil_div(tensors.c.rows, _TILE_ROWS) <= gpu.sm_count and tensors.a.is_aligned
    if is_tiny and not is_pointwise and implicit_gemm.supports_layout(layout, gpu):
        return _plan_implicit_gemm(layout, gpu, is_merged)
    max_merged_groups = min(line_elements // tensors.k, _MAX_MERGED_FILTERS // tensors.c.columns)
    if counts := [count for count in range(2, max_merged_groups + 1) if layout.groups % count == 0]:
        direct_counts = (count for count in counts if _should_use_direct(_merge_groups(layout, count), gpu))
        return _plan_merged_groups(layout, gpu, next(direct_counts, counts[-1]))
    if is_pointwise:
        return plan_gemm(tensors, gpu)
    if tensors.k > _FEW_CHANNELS and implicit_gemm.supports_layout(layout, gpu):
        return _plan_implicit_gemm(layout, gpu, is_merged)
    return im2col.plan_im2col(layout, gpu)


def _plan_implicit_gemm(layout: ConvolutionLayout, gpu: Gpu, is_merged: bool) -> Plan[Binding]:
    needs_repair = implicit_gemm.has_cross_group_reads(layout) and not is_merged
    gemm = implicit_gemm.plan_implicit_gemm(layout, gpu, precedes_repair=needs_repair or is_merged)
    return add_group_repair(gemm, layout, span_groups=1) if needs_repair else gemm


def _should_use_direct(layout: ConvolutionLayout, gpu: Gpu) -> bool:
    """Whether the direct kernel is fastest. Its MMA instructions are slower, but multiply little padding."""
    channels, filters = layout.group_channels, layout.group_filters
    # It reads each group's channels separately, which is slow if they are few or a stride adds pixels.
    if layout.groups > 1 and (channels < _FEW_CHANNELS or layout.stride != (1, 1)):
        return False
    if channels > _FEW_CHANNELS and layout.p * layout.q <= _TILE_ROWS:  # a tile cannot span images
        return False
    is_small = any(
        channels <= max_channels and filters <= max_filters for max_channels, max_filters in _DIRECT_LIMITS
    )
    return is_small and direct.supports_layout(layout, gpu)


def _merge_groups(layout: ConvolutionLayout, count: int) -> ConvolutionLayout:
    return replace(layout, groups=layout.groups // count)


def _plan_merged_groups(layout: ConvolutionLayout, gpu: Gpu, merged_groups: int) -> Plan[Binding]:
    merged_plan = plan_convolution(_merge_groups(layout, merged_groups), gpu, is_merged=True)
    tensors = build_gemm_layout(layout)
    element_count = merged_groups * layout.w_size
    block_count = ceil_div(element_count, _MERGE_THREADS)
    pack_params = make_params_packer(
        MergeParams,
        element_count=element_count,
        group_channels=tensors.k,
        group_taps=tensors.b.columns,
        merged_groups=merged_groups,
    )

    def launch(binding: Binding) -> None:
        filters = allocate_workspace(element_count * layout.data_type.size)
        _MERGE_KERNEL.launch_chained(block_count, pack_params(binding.b, filters.ptr))
        merged_plan.launch(binding._replace(b=filters.ptr))

    label = f"merges {merged_groups} groups, {merged_plan.label}"
    unrepaired = Plan(label, (_MERGE_KERNEL, *merged_plan.kernels), launch)
    return add_group_repair(unrepaired, layout, span_groups=merged_groups)
