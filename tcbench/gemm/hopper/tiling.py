"""Tilings of a GEMM on Hopper, and the resources that they need. See kernels/gemm/hopper/config.cuh."""

from typing import NamedTuple, override

from tcbench.common.sizes import LINE_BYTES, VECTOR_BYTES, ceil_div, round_up
from tcbench.cuda.device import Gpu
from tcbench.gemm.layout import GemmLayout
from tcbench.gemm.precisions import SGEMM

PANEL_WIDTH = 64  # the rows or columns in a 128-byte line of an MN-major operand
_MAX_STAGES, _MIN_STAGES_WITH_C_STAGED = 16, 4
_NO_LIMIT = 2**32 - 1
_BARRIER_BYTES = 2048  # including alignment padding
_STAGING_BYTES_PER_CONSUMER = 16 * 1024


class StoreConfig(NamedTuple):
    """The macros STORE, C_BY_COLUMNS and C_VECTOR."""

    name: str
    is_by_columns: bool
    vector_length: int


class Tiling(NamedTuple):
    tile_m: int
    tile_n: int
    cluster_m: int = 1
    cluster_n: int = 1
    cluster_k: int = 1
    k_splits: int = 1  # K splits across clusters, which a second kernel reduces
    ping_pong: bool = False

    @property
    def consumer_count(self) -> int:
        return 2 if self.tile_m == 256 or self.ping_pong else self.tile_m // 64

    @property
    def cluster_size(self) -> int:
        return self.cluster_m * self.cluster_n * self.cluster_k

    @property
    def has_multicast(self) -> bool:
        return self.cluster_m * self.cluster_n > 1

    @property
    def band_rows(self) -> int:
        """See scheduler.cuh. With 2048, a wave of large tiles is square. Narrow ping-pong prefers 512."""
        return 512 if self.ping_pong and self.tile_n <= 160 else 2048

    def count_cluster_tiles(self, layout: GemmLayout) -> tuple[int, int]:
        """Returns the number of cluster-sized tiles along M and along N of one C."""
        return (
            ceil_div(layout.m, self.tile_m * self.cluster_m),
            ceil_div(layout.n, self.tile_n * self.cluster_n),
        )

    def count_blocks(self, layout: GemmLayout) -> int:
        """Returns the size of a grid with one block for each tile and K split."""
        tiles_m, tiles_n = self.count_cluster_tiles(layout)
        return tiles_m * tiles_n * layout.batch * self.cluster_size * self.k_splits

    def compute_max_tile_origin(self, layout: GemmLayout) -> tuple[int, int]:
        """Returns the last row and column at which a tile may start. Edge tiles are shifted back to them."""
        if not can_shift_edge_tiles(layout):
            return _NO_LIMIT, _NO_LIMIT
        return _compute_max_tile_row(layout, self.tile_m), _compute_max_tile_row(
            layout.transposed, self.tile_n
        )

    def select_store(self, layout: GemmLayout) -> StoreConfig:
        c = layout.c
        is_by_columns = c.column_stride != 1 and c.data_type.size == 2
        row_major_c = c.transposed if is_by_columns else c
        vector_length = row_major_c.vector
        if self.cluster_k > 1 or self.tile_n % 16 or not vector_length:
            return StoreConfig("SplitKStore" if self.cluster_k > 1 else "DirectStore", False, c.vector)
        has_full_line = is_by_columns or self.tile_n * c.data_type.size >= LINE_BYTES
        is_aligned = vector_length * c.data_type.size == VECTOR_BYTES and row_major_c.has_aligned_rows
        name = "TmaStore" if has_full_line and is_aligned else "LineStore"
        return StoreConfig(name, is_by_columns, vector_length)

    def compute_staging_bytes(self, layout: GemmLayout, gpu: Gpu) -> int:
        """Sizes the epilogue's buffers: for part of a tile, or a full tile if that is worth fewer stages."""
        min_bytes = self.consumer_count * _STAGING_BYTES_PER_CONSUMER
        chunk_count = ceil_div(self.tile_n * layout.c.data_type.size, LINE_BYTES)
        full_bytes = max(min_bytes, (1 + self.ping_pong) * self.tile_m * chunk_count * LINE_BYTES)
        if layout.reads_c and self.select_store(layout).name == "TmaStore":
            # With full buffers, all of the tile's old values can be loaded during the main loop.
            stage_count = self._count_stages_with_epilogue(full_bytes, layout, gpu)
            return full_bytes if stage_count >= _MIN_STAGES_WITH_C_STAGED else min_bytes
        is_largest_tile = (self.tile_m, self.tile_n) == (128, 256)
        is_16_bit = layout.c.data_type.size == layout.a.data_type.size == 2
        return full_bytes if is_largest_tile and is_16_bit else min_bytes

    def count_stages(self, layout: GemmLayout, gpu: Gpu) -> int:
        match self.select_store(layout).name:
            case "DirectStore":
                epilogue_bytes = 0
            case "SplitKStore":
                epilogue_bytes = 4 * self.tile_m * self.tile_n + 512 * self.cluster_k
            case _:
                epilogue_bytes = self.compute_staging_bytes(layout, gpu)
        return self._count_stages_with_epilogue(epilogue_bytes, layout, gpu)

    def _count_stages_with_epilogue(self, epilogue_bytes: int, layout: GemmLayout, gpu: Gpu) -> int:
        b_lines = self.tile_n if layout.b_is_k_major else round_up(self.tile_n, PANEL_WIDTH)
        available_bytes = gpu.shared_bytes_per_block - _BARRIER_BYTES - epilogue_bytes
        return min(available_bytes // ((self.tile_m + b_lines) * LINE_BYTES), _MAX_STAGES)

    @override
    def __str__(self) -> str:
        tags = [f"{self.tile_m}x{self.tile_n}" + " ping-pong" * self.ping_pong]
        if self.has_multicast:
            tags.append(f"cluster {self.cluster_m}x{self.cluster_n}")
        if self.cluster_k * self.k_splits > 1:
            tags.append(f"split-K {self.cluster_k * self.k_splits}" + " in two passes" * (self.k_splits > 1))
        return " ".join(tags)


def count_k_tiles(layout: GemmLayout) -> int:
    return ceil_div(layout.k * layout.a.data_type.size, LINE_BYTES)


def can_shift_edge_tiles(layout: GemmLayout) -> bool:
    """Overlapping tiles must store equal values. Reading C and FP32's per-subtile fallback prevent that."""
    return not layout.reads_c and layout.precision != SGEMM


def _compute_max_tile_row(layout: GemmLayout, tile_m: int) -> int:
    """If A or C is contiguous along M, loads and stores must start at a vector boundary."""
    is_m_strided = layout.a_is_k_major and layout.c.row_stride != 1
    return round_up(max(layout.m - tile_m, 0), 1 if is_m_strided else VECTOR_BYTES // 2)
