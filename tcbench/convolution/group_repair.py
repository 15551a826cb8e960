"""Launches kernels/convolution/repair_groups.cu, which confines an Inf or NaN in x to its own group."""

from ctypes import Structure, c_uint32, c_uint64

from tcbench.common.sizes import ceil_div
from tcbench.convolution.layout import ConvolutionLayout
from tcbench.convolution.params import make_params_packer
from tcbench.cuda.kernel import Kernel
from tcbench.cuda.plan import Plan
from tcbench.gemm.layout import Binding

_THREADS = 256


class Axis(Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("input_size", "output_size", "tap_count", "padding")),
        *((name, c_uint32) for name in ("stride", "dilation", "sample_step", "sample_count")),
    )


class RepairParams(Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("x", "filters", "y", "sample_count")),
        ("rows", Axis),
        ("columns", Axis),
        *((name, c_uint32) for name in ("channel_count", "filter_count", "group_channels")),
        *((name, c_uint32) for name in ("group_filters", "span_filters", "is_flipped")),
    )


def describe_axes(layout: ConvolutionLayout) -> list[Axis]:
    """Rows, then columns. The last output is always sampled."""
    sizes = (layout.h, layout.w), (layout.p, layout.q), (layout.r, layout.s)
    axes = []
    for fields in zip(*sizes, layout.padding, layout.stride, layout.dilation, strict=True):
        _, output_size, tap_count, _, stride, dilation = fields
        sample_step = max(1, tap_count // stride) if dilation == 1 else 1
        sample_count = ceil_div(output_size - 1, sample_step) + 1
        axes.append(Axis(*fields, sample_step, sample_count))
    return axes


def add_group_repair(plan: Plan[Binding], layout: ConvolutionLayout, span_groups: int) -> Plan[Binding]:
    """`plan` multiplies the filters of each `span_groups` consecutive groups by the same channels."""
    kernel = Kernel(
        "convolution/repair_groups.cu", "repair_groups", RepairParams, INPUT=layout.data_type.cuda_type
    )
    rows, columns = describe_axes(layout)
    sample_count = layout.n * rows.sample_count * columns.sample_count * layout.groups // span_groups
    block_count = ceil_div(sample_count, _THREADS)
    pack_params = make_params_packer(
        RepairParams,
        sample_count=sample_count,
        rows=rows,
        columns=columns,
        channel_count=layout.c,
        filter_count=layout.k,
        group_channels=layout.group_channels,
        group_filters=layout.group_filters,
        span_filters=span_groups * layout.group_filters,
        is_flipped=layout.flipped,
    )

    def launch(binding: Binding) -> None:
        plan.launch(binding)
        kernel.launch_chained(block_count, pack_params(*binding[:3]), early=True)

    return Plan(plan.label, (*plan.kernels, kernel), launch)
