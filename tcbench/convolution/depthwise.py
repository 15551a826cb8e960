"""Launches kernels/convolution/depthwise.cu."""

from ctypes import Structure, c_uint32, c_uint64
from math import prod

from tcbench.common.sizes import ceil_div
from tcbench.common.validation import MAX_SIZE
from tcbench.convolution.layout import ConvolutionLayout, Pair
from tcbench.convolution.params import make_params_packer
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel
from tcbench.cuda.plan import Plan
from tcbench.gemm.layout import Binding

_THREADS = 128
_MAX_TAPS, _MAX_INPUT_PIXELS = 25, 64  # in the registers of one thread
_TILES = ((4, 8), (4, 4), (2, 4), (2, 2), (1, 1))


class DepthwiseParams(Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("x", "filters", "y")),
        *((name, c_uint32) for name in ("thread_count", "words_per_pixel", "height", "width")),
        *((name, c_uint32) for name in ("output_height", "output_width", "padding_h", "padding_w")),
    )


def supports_layout(layout: ConvolutionLayout) -> bool:
    is_depthwise = layout.groups == layout.c == layout.k and layout.c % 2 == 0
    tap_count, input_pixels = layout.r * layout.s, _count_input_pixels(layout, (1, 1))
    fits_registers = tap_count <= _MAX_TAPS and input_pixels <= _MAX_INPUT_PIXELS
    return is_depthwise and fits_registers and max(layout.x_size, layout.w_size, layout.y_size) <= MAX_SIZE


def plan_depthwise(layout: ConvolutionLayout, gpu: Gpu) -> Plan[Binding]:
    def count_threads(tile: Pair) -> int:
        return layout.n * ceil_div(layout.p, tile[0]) * ceil_div(layout.q, tile[1]) * layout.c // 2

    # The largest tile that fits in registers and still occupies the GPU.
    fitting_tiles = [tile for tile in _TILES if _count_input_pixels(layout, tile) <= _MAX_INPUT_PIXELS]
    filling_tiles = (tile for tile in fitting_tiles if gpu.is_filled_by(count_threads(tile)))
    tile = next(filling_tiles, fitting_tiles[-1])
    kernel = Kernel(
        "convolution/depthwise.cu",
        "depthwise",
        DepthwiseParams,
        FILTER_HEIGHT=layout.r,
        FILTER_WIDTH=layout.s,
        TILE_HEIGHT=tile[0],
        TILE_WIDTH=tile[1],
        STRIDE_H=layout.stride[0],
        STRIDE_W=layout.stride[1],
        DILATION_H=layout.dilation[0],
        DILATION_W=layout.dilation[1],
        INPUT=layout.data_type.cuda_type,
        FLIPPED=int(layout.flipped),
    )
    thread_count = count_threads(tile)
    pack_params = make_params_packer(
        DepthwiseParams,
        thread_count=thread_count,
        words_per_pixel=layout.c // 2,
        height=layout.h,
        width=layout.w,
        output_height=layout.p,
        output_width=layout.q,
        padding_h=layout.padding[0],
        padding_w=layout.padding[1],
    )

    def launch(binding: Binding) -> None:
        kernel.launch(ceil_div(thread_count, _THREADS), pack_params(*binding[:3]))

    return Plan(f"depthwise, {tile[0]}x{tile[1]} pixels a thread", (kernel,), launch)


def _count_input_pixels(layout: ConvolutionLayout, tile: Pair) -> int:
    """Returns the number of input pixels that the windows of an output `tile` span."""
    axes = zip(tile, (layout.r, layout.s), layout.stride, layout.dilation, strict=True)
    return prod((pixels - 1) * stride + (taps - 1) * dilation + 1 for pixels, taps, stride, dilation in axes)
