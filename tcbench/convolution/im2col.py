"""A forward convolution as im2col (kernels/convolution/unfold.cu) followed by a plain GEMM."""

from ctypes import Structure, c_int32, c_uint32, c_uint64
from dataclasses import replace

from tcbench.common.errors import Unsupported
from tcbench.common.sizes import MAX_GRID_DIMENSION, SECTOR_BYTES, VECTOR_BYTES, ceil_div, round_up
from tcbench.convolution.layout import ConvolutionLayout, build_gemm_layout, build_group_matrix
from tcbench.convolution.params import make_params_packer
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel, allocate_workspace
from tcbench.cuda.plan import Plan
from tcbench.gemm.dispatch import plan_gemm
from tcbench.gemm.layout import Binding

_MAX_WORKSPACE_BYTES = 2**28
_MAX_THREAD_PIXELS = 8
_THREADS = 256


class WindowGeometry(Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("output_width", "output_height", "width", "height", "pixel_stride")),
        *((name, c_int32 * 2) for name in ("stride", "first_tap", "tap_step")),
    )


class UnfoldParams(Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("x", "rows")),
        *((name, c_uint32) for name in ("first_pixel", "pixel_count")),
        ("geometry", WindowGeometry),
    )


def plan_im2col(layout: ConvolutionLayout, gpu: Gpu) -> Plan[Binding]:
    """Processes the output pixels in chunks, which bounds the workspace."""
    tensors, element_bytes = build_gemm_layout(layout), layout.data_type.size
    pixel_count, row_length = tensors.c.rows, layout.r * layout.s * tensors.k
    row_stride = round_up(row_length, SECTOR_BYTES // element_bytes)
    pixel_bytes = layout.groups * row_stride * element_bytes
    if layout.groups > MAX_GRID_DIMENSION or pixel_bytes > _MAX_WORKSPACE_BYTES:
        raise Unsupported(
            f"im2col supports at most {MAX_GRID_DIMENSION} groups and {_MAX_WORKSPACE_BYTES} bytes per "
            f"output pixel, got {layout.groups} and {pixel_bytes}"
        )
    chunk_pixels = min(pixel_count, _MAX_WORKSPACE_BYTES // pixel_bytes)
    filters = build_group_matrix(layout, tensors.c.columns, row_length, row_length).transposed

    def plan_chunk_gemm(rows: int) -> Plan[Binding]:
        # After the first chunk, y may be misaligned.
        is_misaligned = chunk_pixels * layout.k * element_bytes % VECTOR_BYTES > 0
        y = replace(tensors.c, rows=rows, misalignment=element_bytes * is_misaligned)
        unfolded = build_group_matrix(layout, rows, row_length, row_stride)
        return plan_gemm(replace(tensors, a=unfolded, b=filters, c=y), gpu)

    gemm_plans = {rows: plan_chunk_gemm(rows) for rows in (chunk_pixels, pixel_count % chunk_pixels) if rows}
    row_vectors = row_stride * element_bytes // VECTOR_BYTES
    fills_gpu = gpu.is_filled_by(chunk_pixels * layout.groups * row_vectors // _MAX_THREAD_PIXELS)
    thread_pixels = _MAX_THREAD_PIXELS if fills_gpu else 1
    pack_params = make_params_packer(UnfoldParams, geometry=_build_window_geometry(layout))
    unfold = Kernel(
        "convolution/unfold.cu",
        "unfold",
        UnfoldParams,
        FILTER_HEIGHT=layout.r,
        FILTER_WIDTH=layout.s,
        CHANNELS=tensors.k,
        ROW_STRIDE=row_stride,
        THREAD_PIXELS=thread_pixels,
    )

    def launch(binding: Binding) -> None:
        workspace = allocate_workspace(chunk_pixels * pixel_bytes)
        for first_pixel in range(0, pixel_count, chunk_pixels):
            rows = min(chunk_pixels, pixel_count - first_pixel)
            grid = ceil_div(ceil_div(rows, thread_pixels) * row_vectors, _THREADS), layout.groups, 1
            unfold.launch_chained(grid, pack_params(binding.a, workspace.ptr, first_pixel, rows))
            y_address = binding.c + tensors.c.compute_byte_offset(first_pixel, 0)
            gemm_plans[rows].launch(Binding(workspace.ptr, binding.b, y_address))

    kernels = (kernel for plan in gemm_plans.values() for kernel in plan.kernels)
    return Plan(f"unfolds x, {gemm_plans[chunk_pixels].label}", (unfold, *kernels), launch)


def _build_window_geometry(layout: ConvolutionLayout) -> WindowGeometry:
    first_tap, tap_step = [-padding for padding in layout.padding[::-1]], list(layout.dilation[::-1])
    if layout.flipped:
        first_tap = [first_tap[0] + (layout.s - 1) * tap_step[0], first_tap[1] + (layout.r - 1) * tap_step[1]]
        tap_step = [-distance for distance in tap_step]
    sizes = layout.q, layout.p, layout.w, layout.h, layout.c
    return WindowGeometry(*sizes, layout.stride[::-1], tuple(first_tap), tuple(tap_step))
