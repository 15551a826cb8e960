"""Launches kernels/convolution/direct/direct.cu."""

from ctypes import Structure, c_uint32, c_uint64

from tcbench.common.sizes import MAX_GRID_DIMENSION
from tcbench.common.validation import MAX_SIZE
from tcbench.convolution.direct_tiling import MMA_FILTERS, select_tiling
from tcbench.convolution.layout import ConvolutionLayout
from tcbench.convolution.params import make_params_packer
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel
from tcbench.cuda.plan import Plan
from tcbench.gemm.layout import Binding

_MIN_CAPABILITY = 80


class DirectParams(Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("x", "filters", "y")),
        *((name, c_uint32) for name in ("height", "width", "output_height", "output_width")),
        *((name, c_uint32) for name in ("padding_h", "padding_w", "groups", "group_filters")),
        *((name, c_uint32) for name in ("tiles_h", "tiles_w", "tile_count")),
    )


def supports_layout(layout: ConvolutionLayout, gpu: Gpu) -> bool:
    max_image_size = max(layout.x_size, layout.y_size) // layout.n
    return (
        gpu.capability >= _MIN_CAPABILITY
        and layout.dilation == (1, 1)
        and max_image_size <= MAX_SIZE
        and layout.k <= MAX_GRID_DIMENSION
        and select_tiling(layout, gpu).count_resident_blocks(gpu) > 0
    )


def plan_direct(layout: ConvolutionLayout, gpu: Gpu) -> Plan[Binding]:
    tiling = select_tiling(layout, gpu)
    blocks_per_sm = tiling.count_resident_blocks(gpu)
    kernel = Kernel(
        "convolution/direct/direct.cu",
        "direct",
        DirectParams,
        INPUT=layout.data_type.cuda_type,
        CHANNELS=layout.group_channels,
        FILTER_HEIGHT=layout.r,
        FILTER_WIDTH=layout.s,
        STRIDE_H=layout.stride[0],
        STRIDE_W=layout.stride[1],
        FLIPPED=int(layout.flipped),
        PIXEL_PITCH=tiling.pixel_pitch,
        ROW_PITCH=tiling.row_pitch,
        LOAD_WIDTH=tiling.load_width,
        TILE_HEIGHT=tiling.tile[0],
        TILE_WIDTH=tiling.tile[1],
        FILTER_TILES=tiling.filter_tiles,
        PIXEL_TILES=tiling.pixel_tiles,
        WARPS=tiling.warps,
        RESIDENT_BLOCKS=blocks_per_sm,
        STORES_VECTORS=int(layout.group_filters % (2 * tiling.filter_tiles) == 0),
    )
    max_grid_x = max(1, blocks_per_sm * gpu.sm_count // (tiling.filter_blocks * layout.groups))
    grid = min(tiling.tile_count, max_grid_x), tiling.filter_blocks, layout.groups
    pack_params = make_params_packer(
        DirectParams,
        height=layout.h,
        width=layout.w,
        output_height=layout.p,
        output_width=layout.q,
        padding_h=layout.padding[0],
        padding_w=layout.padding[1],
        groups=layout.groups,
        group_filters=layout.group_filters,
        tiles_h=tiling.tiles_per_image[0],
        tiles_w=tiling.tiles_per_image[1],
        tile_count=tiling.tile_count,
    )

    def launch(binding: Binding) -> None:
        kernel.launch(grid, pack_params(*binding[:3]))

    height, width = tiling.tile
    label = f"direct, {height}x{width} pixels by {tiling.filter_tiles * MMA_FILTERS} filters"
    return Plan(label, (kernel,), launch)
