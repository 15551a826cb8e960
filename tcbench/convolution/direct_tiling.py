"""Selects the tiling of the direct kernel. kernels/convolution/direct/config.cuh defines the terms."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

from tcbench.common.sizes import WARP_SIZE, ceil_div, round_up
from tcbench.convolution.layout import ConvolutionLayout, Pair
from tcbench.cuda.device import Gpu

MMA_FILTERS, _MMA_PIXELS, _MMA_TERMS = 16, 8, 16
_QUAD_SIZE, _LOAD_WIDTHS = 4, (8, 4, 2)
_MIN_TILE_WIDTH = 8
_SM_REGISTERS, _OVERHEAD_REGISTERS = 65536, 96  # the latter per thread, besides the accumulators
_RESERVED_SHARED_BYTES = 1024  # per block
_MIN_TILES_PER_SM = 4


@dataclass(frozen=True)
class DirectTiling:
    layout: ConvolutionLayout
    filter_tiles: int
    pixel_tiles: int
    warps: int

    @property
    def pixel_pitch(self) -> int:
        """Includes one padding channel if a window could otherwise start in the middle of a word."""
        return self.layout.group_channels + self.layout.group_channels * self.layout.stride[1] % 2

    @property
    def load_width(self) -> int:
        """The largest width with the least padding, among those that the windows' alignment allows."""
        window_step, row_length = self.pixel_pitch * self.layout.stride[1], self.pixel_pitch * self.layout.s
        aligned_widths = (width for width in _LOAD_WIDTHS if window_step % width == 0)
        return min(aligned_widths, key=lambda width: round_up(row_length, _QUAD_SIZE * width))

    @property
    def padded_row_length(self) -> int:
        return round_up(self.layout.s * self.pixel_pitch, _QUAD_SIZE * self.load_width)

    @property
    def term_count(self) -> int:
        return round_up(self.layout.r * self.padded_row_length, _MMA_TERMS)

    @property
    def block_pixels(self) -> int:
        return self.warps * self.pixel_tiles * _MMA_PIXELS

    @cached_property
    def tile(self) -> Pair:
        """The output tile that minimizes the tile count and the overlap of the input tiles."""
        p, q = self.layout.p, self.layout.q

        def make_tile(width: int) -> Pair:
            return ceil_div(p, ceil_div(p, self.block_pixels // width)), width

        def estimate_cost(tile: Pair) -> float:
            input_elements = math.prod(self._compute_input_tile(tile))
            input_pixels = input_elements / self.pixel_pitch / math.prod(self.layout.stride)
            return math.prod(self._count_tiles(tile)) * (2 * self.block_pixels + input_pixels)

        max_width = min(round_up(q, 2), self.block_pixels)
        widths = range(min(_MIN_TILE_WIDTH, max_width), max_width + 1, 2)
        return min(map(make_tile, widths), key=estimate_cost)

    def _compute_input_tile(self, tile: Pair) -> Pair:
        """Returns the height and the row pitch of the input tile of an output `tile`."""
        height, width = ((pixels - 1) * step for pixels, step in zip(tile, self.layout.stride, strict=True))
        row_pitch = round_up(width * self.pixel_pitch + self.padded_row_length, _LOAD_WIDTHS[0])
        return height + self.layout.r, row_pitch

    def _count_tiles(self, tile: Pair) -> Pair:
        return ceil_div(self.layout.p, tile[0]), ceil_div(self.layout.q, tile[1])

    @property
    def row_pitch(self) -> int:
        return self._compute_input_tile(self.tile)[1]

    @property
    def tiles_per_image(self) -> Pair:
        return self._count_tiles(self.tile)

    @property
    def tile_count(self) -> int:
        return self.layout.n * math.prod(self.tiles_per_image)

    @property
    def filter_blocks(self) -> int:
        return ceil_div(self.layout.group_filters, self.filter_tiles * MMA_FILTERS)

    def count_resident_blocks(self, gpu: Gpu) -> int:
        """Returns the blocks per SM, or 0 if one block does not fit."""
        input_elements = math.prod(self._compute_input_tile(self.tile))
        filter_elements = self.filter_tiles * MMA_FILTERS * self.term_count
        shared_bytes = self.layout.data_type.size * (filter_elements + 2 * input_elements)
        registers = 4 * self.filter_tiles * self.pixel_tiles + _OVERHEAD_REGISTERS
        return min(
            (gpu.shared_bytes_per_block + _RESERVED_SHARED_BYTES) // (shared_bytes + _RESERVED_SHARED_BYTES),
            max(2, _SM_REGISTERS // (registers * self.warps * WARP_SIZE)),
        )


@lru_cache(maxsize=1024)
def select_tiling(layout: ConvolutionLayout, gpu: Gpu) -> DirectTiling:
    """Larger tilings read less shared memory, but need enough tiles and two blocks per SM to hide latency."""
    filters, image_pixels = layout.group_filters, layout.p * layout.q
    narrow_tiles = min(2, ceil_div(filters, MMA_FILTERS))
    # With 4 filter tiles, stores are vectorized only if the filter count is a multiple of 8.
    wide_tiles = 4 if filters > 2 * MMA_FILTERS and filters % 8 == 0 else narrow_tiles
    smallest = DirectTiling(layout, narrow_tiles, 2 if image_pixels <= 64 else 4, warps=4)
    medium = DirectTiling(layout, wide_tiles, smallest.pixel_tiles, warps=4)
    # With an odd channel count, the input tile is copied through registers. More warps hide that latency.
    is_latency_bound = layout.group_channels % 2 and wide_tiles > narrow_tiles
    pixel_tiles, warps = (4, 8) if is_latency_bound else (8, 4)
    largest = DirectTiling(layout, wide_tiles, pixel_tiles, warps)
    for tiling in (largest, medium) if image_pixels > medium.block_pixels else (medium,):
        total_tiles = tiling.tile_count * tiling.filter_blocks * layout.groups
        if tiling.count_resident_blocks(gpu) > 1 and total_tiles >= _MIN_TILES_PER_SM * gpu.sm_count:
            return tiling
    return smallest
