"""Lists the valid tilings of a GEMM, except for those that are never the fastest."""

from collections.abc import Iterator
from typing import NamedTuple

from tcbench.common.dtypes import DataType
from tcbench.common.sizes import LINE_BYTES
from tcbench.cuda.device import Gpu
from tcbench.gemm.hopper.tiling import Tiling, count_k_tiles
from tcbench.gemm.layout import GemmLayout
from tcbench.gemm.precisions import SGEMM

_TILE_N_VALUES = (8, *range(16, 257, 16))
# By tile_m, the largest tile_n whose accumulators fit in registers. Ping-pong uses the entry for 256.
_MAX_TILE_N = {64: 256, 128: 256, 192: 192, 256: 160}
_MAX_TILE_N_ALL_16_BIT = {64: 256, 128: 256, 192: 192, 256: 192}
_MAX_TILE_N_READING_UNALIGNED_C = {64: 256, 128: 192, 192: 96, 256: 96}
_MAX_TILE_N_FP8 = {64: 128, 128: 192, 192: 112, 256: 128}
_MAX_TILE_N_SPLIT_FP32 = {64: 128, 128: 128}
# By cluster size. A cluster runs within one GPC, so larger clusters leave some SMs of each GPC unused.
_USABLE_SM_FRACTION = {2: 1.0, 3: 0.89, 4: 0.91, 8: 0.85}
_SINGLE_WAVE_CLUSTER_SHAPES = ((2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (4, 2), (2, 4))
_MIN_STAGES = 3
_MIN_LONG_TILE_WORK = 128 * 128  # K tiles times tile_n
MIN_LONG_KERNEL_WAVES = 6


class Candidate(NamedTuple):
    """A tiling of a GEMM or of its transpose. `aligned_layout` is the layout that is tiled."""

    tiling: Tiling
    is_transposed: bool
    aligned_layout: GemmLayout

    @property
    def untransposed_layout(self) -> GemmLayout:
        return self.aligned_layout.transposed if self.is_transposed else self.aligned_layout


def list_candidates(layout: GemmLayout, gpu: Gpu) -> list[Candidate]:
    """`layout` has aligned operands. Its transpose is included, because only tile_n has fine steps."""
    return [
        Candidate(tiling, is_transposed, oriented_layout)
        for is_transposed, oriented_layout in ((False, layout), (True, layout.transposed))
        for tiling in _enumerate_tilings(oriented_layout, gpu)
    ]


def list_single_pass_candidates(layout: GemmLayout, gpu: Gpu) -> list[Candidate]:
    """Lists the candidates that need no second kernel to reduce K splits."""
    return [candidate for candidate in list_candidates(layout, gpu) if candidate.tiling.k_splits == 1]


def has_promoted_accumulators(layout: GemmLayout) -> bool:
    """Whether the CUDA cores add each K tile's result to the accumulators. See mainloop.cuh."""
    return layout.precision.input is DataType.FP8 or layout.precision == SGEMM


def _enumerate_tilings(layout: GemmLayout, gpu: Gpu) -> Iterator[Tiling]:
    for tile_m, max_tile_n in _get_tile_n_limits(layout).items():
        for tile_n in _TILE_N_VALUES:
            is_oversized = tile_m - 64 >= layout.m or (tile_n > 8 and max(tile_n - 16, 8) >= layout.n)
            if tile_n <= max_tile_n and not is_oversized:
                base = Tiling(tile_m, tile_n)
                variants = (
                    *_enumerate_full_k_variants(layout, gpu, base),
                    *_enumerate_split_k_variants(layout, gpu, base),
                )
                yield from (tiling for tiling in variants if tiling.count_stages(layout, gpu) >= _MIN_STAGES)


def _get_tile_n_limits(layout: GemmLayout) -> dict[int, int]:
    if layout.precision == SGEMM:
        return _MAX_TILE_N_SPLIT_FP32
    if layout.precision.input is DataType.FP8:
        return _MAX_TILE_N_FP8
    if layout.reads_c and not layout.c.is_aligned:
        return _MAX_TILE_N_READING_UNALIGNED_C
    is_16_bit = layout.a.data_type.size == layout.c.data_type.size == 2
    return _MAX_TILE_N_ALL_16_BIT if is_16_bit and layout.c.is_aligned else _MAX_TILE_N


def _enumerate_full_k_variants(layout: GemmLayout, gpu: Gpu, base: Tiling) -> Iterator[Tiling]:
    """Yields `base` and its ping-pong and multicast variants.

    Multicast adds startup latency, and loads an SM no faster unless TMA's issue rate is the limit.
    """
    tile_m, tile_n, tile_count = base.tile_m, base.tile_n, base.count_blocks(layout)
    has_unaligned_lines = layout.a.leading_bytes % LINE_BYTES or layout.b.leading_bytes % LINE_BYTES
    if has_unaligned_lines and gpu.sm_count / 4 < tile_count <= gpu.sm_count and tile_m <= 192:
        yield base
        for cluster_m, cluster_n in _SINGLE_WAVE_CLUSTER_SHAPES:
            tiling = base._replace(cluster_m=cluster_m, cluster_n=cluster_n)
            can_partition_b = tile_n % (8 * cluster_m) == 0 or not layout.b_is_k_major
            has_no_idle_block = (cluster_m - 1) * tile_m < layout.m and (cluster_n - 1) * tile_n < layout.n
            if can_partition_b and has_no_idle_block and _is_single_wave(layout, gpu, tiling):
                yield tiling
        return
    can_ping_pong = (
        not has_promoted_accumulators(layout)
        and tile_count > gpu.sm_count
        and tile_m == 128
        and 64 <= tile_n <= _get_tile_n_limits(layout)[256]
    )
    is_long_tile = count_k_tiles(layout) * tile_n >= _MIN_LONG_TILE_WORK
    can_multicast = tile_count > gpu.sm_count or (2 * tile_count > gpu.sm_count and is_long_tile)
    for tiling in (base, base._replace(ping_pong=True)) if can_ping_pong else (base,):
        yield tiling
        # Ping-pong blocks of a cluster stall each other. That pays off only with many waves or costly loads.
        is_short_and_narrow = tile_count < MIN_LONG_KERNEL_WAVES * gpu.sm_count and tile_n <= _MAX_TILE_N[256]
        if (
            tiling.ping_pong
            and is_short_and_narrow
            and not (layout.a.is_sector_misaligned or layout.b.is_sector_misaligned)
        ):
            continue
        if can_multicast and tile_m >= 128 and layout.m > tile_m and tile_n >= 64:
            yield tiling._replace(cluster_m=2)
        if can_multicast and tile_m >= 128 and layout.n > tile_n:
            yield tiling._replace(cluster_n=2)


def _enumerate_split_k_variants(layout: GemmLayout, gpu: Gpu, base: Tiling) -> Iterator[Tiling]:
    max_splits, k_tile_count = gpu.sm_count // base.count_blocks(layout), count_k_tiles(layout)
    for cluster_k in _USABLE_SM_FRACTION:
        if cluster_k <= min(max_splits, k_tile_count):
            tiling = base._replace(cluster_k=cluster_k)
            if _is_single_wave(layout, gpu, tiling):
                yield tiling
    if layout.batch == 1 and (k_splits := min(max_splits, k_tile_count // 4)) > 2:
        yield base._replace(k_splits=k_splits)


def _is_single_wave(layout: GemmLayout, gpu: Gpu, tiling: Tiling) -> bool:
    return tiling.count_blocks(layout) <= _USABLE_SM_FRACTION[tiling.cluster_size] * gpu.sm_count
