"""The launch configuration of the GEMV kernels, and the heuristics that select it.

GEMV is memory-bound, so the heuristics count *steps*: the sequential memory round trips of one thread.
A small GEMV should take one step, and a large one should keep enough bytes in flight during each step.
"""

import math
from dataclasses import dataclass, replace

from tcbench.common.sizes import (
    LINE_BYTES,
    MAX_CLUSTER_SIZE,
    SECTOR_BYTES,
    VECTOR_BYTES,
    WARP_SIZE,
    ceil_div,
    next_power_of_two,
    previous_power_of_two,
)
from tcbench.cuda.device import Gpu
from tcbench.gemm.layout import GemmLayout

MAX_SPLIT_COUNT = 512  # the limit of add_partials.cu

_RESIDENT_THREADS = 768  # per SM; leaves each thread the 80 registers that eight 16-byte loads need
_IN_FLIGHT_BYTES = 40 * 1024  # per SM, to saturate memory bandwidth
_SECOND_LAUNCH_STEPS = 2.5  # the cost of add_partials
_CLUSTER_OCCUPANCY = 7 / 8  # clusters cannot span GPCs, so some block slots stay empty
_MIN_BALANCED_WAVES = 4  # from this wave count on, a partial last wave costs little
_SHORT_BLOCK_STEPS = 2

# Thresholds on the bytes of A per SM.
_MAX_SMALL_BYTES = 64 * 1024  # up to this, row_dots gains more from short code than from reusing x
_MAX_NARROW_TILE_BYTES = 1024 * 1024  # up to this, saving a launch outweighs shorter contiguous reads
_MAX_WIDE_CLUSTER_BYTES = 1536 * 1024  # up to this, a cluster of over two blocks is faster than two launches


@dataclass(frozen=True)
class MatrixStorage:
    """The memory layout of A: `rows` contiguous rows of `columns` elements."""

    is_k_major: bool  # selects row_dots.cu if true, and weighted_rows.cu if false
    rows: int
    columns: int
    row_stride: int
    x_stride: int
    batch: int
    element_bytes: int
    aligned_packet_size: int  # the maximum number of elements per load at which all rows are aligned

    @staticmethod
    def from_layout(layout: GemmLayout) -> "MatrixStorage | None":
        """Returns None if A is contiguous along neither axis."""
        a, x = layout.a, layout.b
        is_contiguous_in_k = a.column_stride == 1 or layout.k == 1
        is_contiguous_in_m = a.row_stride == 1 or layout.m == 1
        if not (is_contiguous_in_k or is_contiguous_in_m):
            return None
        is_k_major = is_contiguous_in_k and (not is_contiguous_in_m or layout.k >= layout.m)
        stored = a if is_k_major else a.transposed
        row_stride = stored.row_stride if stored.rows > 1 else 0
        x_stride = x.row_stride if layout.k > 1 else 1

        element_bytes = a.data_type.size
        packet_size = math.gcd(VECTOR_BYTES // element_bytes, stored.columns, row_stride)
        for operand in (a, x) if is_k_major else (a,):
            packet_size = math.gcd(packet_size, operand.misalignment // element_bytes, operand.batch_stride)
        if is_k_major and x_stride != 1:
            packet_size = 1
        return MatrixStorage(
            is_k_major,
            stored.rows,
            stored.columns,
            row_stride,
            x_stride,
            layout.batch,
            element_bytes,
            packet_size,
        )

    @property
    def max_packet_size(self) -> int:
        return VECTOR_BYTES // self.element_bytes

    @property
    def size_bytes(self) -> int:
        return self.batch * self.rows * self.columns * self.element_bytes


@dataclass(frozen=True)
class GemvConfig:
    """See kernels/gemv/. Only `lane_count` and an unclustered `split_count` vary without recompilation."""

    packet_size: int  # elements per load
    lane_count: int  # threads along one row
    unroll: int  # loads per step along K
    rows_per_thread: int = 1  # rows that a thread of row_dots reads concurrently
    is_ragged: bool = False
    split_count: int = 1  # K splits: blocks that contribute to each output
    is_clustered: bool = False  # whether the splits are reduced in a cluster, instead of a second launch
    thread_count: int = 256
    bypasses_l1: bool = True  # applies to 16-byte loads of A

    @property
    def group_count(self) -> int:
        return self.thread_count // self.lane_count

    @property
    def blocks_per_sm(self) -> int:
        """The number of resident blocks that an SM is guaranteed to support."""
        return max(1, _RESIDENT_THREADS // self.thread_count)

    @property
    def has_second_launch(self) -> bool:
        return self.split_count > 1 and not self.is_clustered

    @property
    def tile_width(self) -> int:
        """The number of columns that a block of weighted_rows computes."""
        return (self.lane_count - self.is_ragged) * self.packet_size

    def count_tiles(self, storage: MatrixStorage) -> int:
        """Returns the number of tiles of y."""
        if not storage.is_k_major:
            return ceil_div(storage.columns, self.tile_width)
        spacing = max(self.group_count, self.packet_size) if self.is_ragged else self.group_count
        band_count, remainder = divmod(storage.rows, spacing * self.rows_per_thread)
        return ceil_div(band_count * spacing + min(remainder, spacing), self.group_count)

    def count_steps(self, storage: MatrixStorage) -> int:
        if storage.is_k_major:
            load_count, thread_count = storage.columns // self.packet_size, self.lane_count
        else:
            load_count, thread_count = storage.rows - 2 * self.is_ragged, self.group_count
        return max(1, ceil_div(load_count, thread_count * self.unroll * self.split_count))

    def is_valid(self, storage: MatrixStorage, gpu: Gpu) -> bool:
        """Whether this configuration meets the kernels' preconditions for `storage` on `gpu`."""
        are_powers_of_two = all(
            n == next_power_of_two(n) for n in (self.packet_size, self.lane_count, self.thread_count)
        )
        if not (are_powers_of_two and max(self.lane_count, WARP_SIZE) <= self.thread_count):
            return False
        if not 1 <= self.split_count <= (MAX_CLUSTER_SIZE if self.is_clustered else MAX_SPLIT_COUNT):
            return False
        if storage.is_k_major:
            supports_cluster = self.lane_count >= WARP_SIZE
            supports_ragged = self.lane_count >= 2 * self.packet_size
        else:
            supports_cluster = self.tile_width <= self.thread_count
            # Loads extend past both ends of a row, so adjacent rows must not overlap it.
            has_disjoint_rows = storage.rows > 1 and abs(storage.row_stride) >= storage.columns
            supports_ragged = (
                has_disjoint_rows
                and 2 <= self.lane_count <= WARP_SIZE <= self.thread_count // self.packet_size
            )
        if self.is_clustered and not (gpu.is_hopper and supports_cluster):
            return False
        if self.is_ragged:
            return supports_ragged and self.packet_size == storage.max_packet_size <= storage.columns
        return self.packet_size <= storage.aligned_packet_size


def select_gemv_config(storage: MatrixStorage, gpu: Gpu) -> GemvConfig:
    if storage.is_k_major:
        return _select_split_count(_select_row_dots_config(storage, gpu), storage, gpu)
    return _find_single_step_config(storage, gpu) or _select_weighted_rows_config(storage, gpu)


def _select_split_count(config: GemvConfig, storage: MatrixStorage, gpu: Gpu) -> GemvConfig:
    """Returns `config` with K split among blocks, if unsplit tiles would leave SMs idle."""
    tile_count, step_count = config.count_tiles(storage) * storage.batch, config.count_steps(storage)
    blocks_per_wave = gpu.sm_count * config.blocks_per_sm
    if tile_count > blocks_per_wave:
        # Shorter blocks shorten the last wave, but each needs a few steps to amortise its prologue.
        cluster_size = min(
            next_power_of_two(ceil_div(_MIN_BALANCED_WAVES * blocks_per_wave, tile_count)),
            previous_power_of_two(step_count // 4),
        )
    else:
        cluster_size = min(
            previous_power_of_two(int(_CLUSTER_OCCUPANCY * blocks_per_wave) // tile_count),
            next_power_of_two(step_count),
        )
    cluster_config = replace(config, split_count=min(cluster_size, MAX_CLUSTER_SIZE), is_clustered=True)
    single_launch = cluster_config if cluster_size > 1 and cluster_config.is_valid(storage, gpu) else config

    split_count = min(blocks_per_wave // tile_count, step_count, MAX_SPLIT_COUNT)
    is_latency_bound = (
        single_launch.count_steps(storage)
        > _estimate_bandwidth_bound_steps(storage, gpu) + _SECOND_LAUNCH_STEPS
    )
    if is_latency_bound and split_count > single_launch.split_count:
        return replace(config, split_count=split_count)
    if (
        tile_count <= blocks_per_wave
        and single_launch.split_count > 2
        and storage.size_bytes > gpu.sm_count * _MAX_WIDE_CLUSTER_BYTES
    ):
        # A single wave of wide clusters is up to 7% slower on some cards of the same model.
        return _split_into_short_blocks(config, storage)
    return single_launch


def _split_into_short_blocks(config: GemvConfig, storage: MatrixStorage) -> GemvConfig:
    """Returns `config` with many waves of short blocks, which balances the load across SMs."""
    return replace(
        config, split_count=min(ceil_div(config.count_steps(storage), _SHORT_BLOCK_STEPS), MAX_SPLIT_COUNT)
    )


def _select_row_dots_config(storage: MatrixStorage, gpu: Gpu) -> GemvConfig:
    max_packet_size = storage.max_packet_size
    is_ragged = storage.aligned_packet_size < max_packet_size and storage.columns >= 16 * max_packet_size
    packet_size = max_packet_size if is_ragged else storage.aligned_packet_size
    packet_count = storage.columns // packet_size
    is_small = storage.size_bytes <= gpu.sm_count * _MAX_SMALL_BYTES

    def build_config(rows_per_thread: int, unroll: int, min_lane_count: int = 1) -> GemvConfig:
        lane_count = max(
            next_power_of_two(ceil_div(packet_count, unroll)),
            min_lane_count,
            2 * packet_size if is_ragged else 1,
        )
        return GemvConfig(
            packet_size, min(lane_count, GemvConfig.thread_count), unroll, rows_per_thread, is_ragged
        )

    minimal_config = build_config(1, 1)
    if packet_count <= WARP_SIZE and minimal_config.count_tiles(storage) * storage.batch <= 2 * gpu.sm_count:
        return minimal_config
    # Only ragged rows that are packet_size apart have the same alignment and can share loads of x.
    rows_per_thread = min(4, previous_power_of_two(storage.rows // (packet_size if is_ragged else 1)))
    if packet_count <= LINE_BYTES // VECTOR_BYTES:
        return build_config(rows_per_thread, 1)
    if rows_per_thread == 1 or (is_small and not is_ragged):
        return build_config(1, 4, min(WARP_SIZE, previous_power_of_two(packet_count)))
    if is_small and packet_count <= GemvConfig.thread_count:
        return build_config(rows_per_thread, 1)
    config = build_config(rows_per_thread, 4 if packet_size * storage.element_bytes <= 4 else 2)
    # With many waves, a second step halves the relative cost of each block's prologue and reduction.
    has_many_waves = (
        config.count_tiles(storage) * storage.batch
        >= _MIN_BALANCED_WAVES * gpu.sm_count * config.blocks_per_sm
    )
    if has_many_waves and config.count_steps(storage) == 1 and config.lane_count > WARP_SIZE:
        return replace(config, lane_count=config.lane_count // 2)
    return config


def _find_single_step_config(storage: MatrixStorage, gpu: Gpu) -> GemvConfig | None:
    """Returns a weighted_rows configuration with tiles narrow enough to read in one step, or None."""
    aligned_size = storage.aligned_packet_size
    for packet_size, unroll in (
        (1, 4),
        (aligned_size, 4),
        (aligned_size, _get_max_unroll(aligned_size, storage)),
    ):
        packet_count = storage.columns // packet_size
        sector_packets = min(SECTOR_BYTES // (packet_size * storage.element_bytes), packet_count)
        lane_count = next_power_of_two(
            max(sector_packets, ceil_div(packet_count * storage.batch, gpu.sm_count))
        )
        if (
            lane_count <= GemvConfig.thread_count
            and (config := GemvConfig(packet_size, lane_count, unroll)).count_steps(storage) == 1
        ):
            return config
    return None


def _select_weighted_rows_config(storage: MatrixStorage, gpu: Gpu) -> GemvConfig:
    max_packet_size = storage.max_packet_size
    config = GemvConfig(
        max_packet_size,
        min(WARP_SIZE, next_power_of_two(ceil_div(storage.columns, max_packet_size) + 1)),
        _get_max_unroll(max_packet_size, storage),
        is_ragged=True,
        bypasses_l1=storage.columns * storage.element_bytes > LINE_BYTES,  # short rows share sectors
    )
    should_use_ragged = (
        storage.aligned_packet_size < max_packet_size
        and min(storage.rows, storage.columns // 2) >= max_packet_size
    )
    if not (should_use_ragged and config.is_valid(storage, gpu)):
        packet_size = storage.aligned_packet_size
        packet_count = storage.columns // packet_size
        config = GemvConfig(
            packet_size,
            min(WARP_SIZE, next_power_of_two(packet_count)),
            _get_max_unroll(packet_size, storage),
        )
        # With few rows, wider tiles let every thread issue all the loads of a step.
        while (
            config.lane_count < min(config.thread_count, packet_count)
            and 2 * storage.rows <= config.group_count * config.unroll
        ):
            config = replace(config, lane_count=2 * config.lane_count)
    if storage.rows <= config.group_count * 4:
        config = replace(config, unroll=4)

    if config.is_ragged and storage.size_bytes > gpu.sm_count * _MAX_NARROW_TILE_BYTES:
        # Adjacent ragged tiles share sectors. Short blocks stay synchronised, so those are fetched once.
        return _split_into_short_blocks(config, storage)

    # Narrower tiles increase the tile count, which can fill the GPU without a second launch.
    candidates = [_select_split_count(config, storage, gpu)]
    if storage.size_bytes <= gpu.sm_count * _MAX_NARROW_TILE_BYTES:
        while config.lane_count * config.packet_size * storage.element_bytes > LINE_BYTES:
            config = replace(config, lane_count=config.lane_count // 2)
            candidates.append(_select_split_count(config, storage, gpu))
    min_step_count = int(_estimate_bandwidth_bound_steps(storage, gpu))
    single_launch_candidates = [candidate for candidate in candidates if not candidate.has_second_launch]
    return min(
        single_launch_candidates,
        key=lambda candidate: max(candidate.count_steps(storage), min_step_count),
        default=candidates[0],
    )


def _estimate_bandwidth_bound_steps(storage: MatrixStorage, gpu: Gpu) -> float:
    """Returns the time to read A at peak bandwidth, in steps."""
    return storage.size_bytes / (gpu.sm_count * _IN_FLIGHT_BYTES)


def _get_max_unroll(packet_size: int, storage: MatrixStorage) -> int:
    return 16 if packet_size * storage.element_bytes <= 4 else 8
