"""Estimates the execution time of a tiling with a cold L2 cache.

The model combines the throughput and latency limits of a tiling. bench/fit_tilings.py fitted its constants
on an H100. It only has to rank tilings, and it scales with the GPU's SM count.
"""

from dataclasses import dataclass

from tcbench.common.sizes import LINE_BYTES, ceil_div, round_up
from tcbench.cuda.device import Gpu
from tcbench.gemm.hopper.candidates import MIN_LONG_KERNEL_WAVES, Candidate, has_promoted_accumulators
from tcbench.gemm.hopper.tiling import PANEL_WIDTH, Tiling, can_shift_edge_tiles, count_k_tiles
from tcbench.gemm.layout import GemmLayout, Matrix
from tcbench.gemm.precisions import SGEMM

_SMOOTH_MAX_EXPONENT = 6  # the larger, the more completely the slowest limit hides the others
_SINGLE_CONSUMER_PROMOTION_FACTOR = 1.6  # with one consumer, the tensor cores idle during promotion
_STAGED_C_READ, _ELEMENTWISE_C_READ = 0.01, 0.3  # in the unit of Costs.tma_store
_MAX_UNQUEUED_AREA = 16  # per SM, in units of 1024 elements


@dataclass(frozen=True)
class Costs:
    """Times are in microseconds. A line is 128 bytes of a row, a step is one K tile, and a unit of area is
    1024 elements of a tile.
    """

    # The fit passes NumPy arrays for these fields, so the model must not branch on them.
    startup: float = 0.432
    first_stage_line: float = 0.00113  # per line of the first stage, whose load overlaps nothing
    first_stage_issue: float = 0.00316  # extra, per line of that stage that this block's TMA issues
    partial_step_issue: float = 0.000132  # the same for a last step that extends past K
    min_step: float = 0.125
    load_latency: float = 0.392  # divided by the number of stages in flight
    mma: float = 0.0174  # per step and unit of area
    single_consumer_factor: float = 1.33  # the MMA time of one warpgroup, relative to two
    ping_pong_overhead: float = 0.0109  # relative, once many waves have desynchronized the blocks
    shared_memory_line: float = 0.000449  # read or written
    line_into_sm: float = 0.000219
    line_from_l2: float = 0.00158  # at one SM's share of the L2 bandwidth
    line_from_memory: float = 0.00546  # at one SM's share of the memory bandwidth
    single_wave_request_fraction: float = 0.727  # of the requests, remaining after L2 coalesces them
    multi_wave_request_fraction: float = 0.678
    memory_contention: float = 0.00312  # the relative slowdown when every SM reads a separate range
    line_to_memory: float = 0.00472
    unaligned_read_factor: float = 1.68  # the relative L2 cost of a line that spans two cache lines
    sector_misaligned_read_factor: float = 1.96  # the same for one that starts inside a 32-byte sector
    line_issue: float = 0.000502  # by one block's TMA
    out_of_bounds_issue_factor: float = 2.57  # the relative TMA cost of a line outside the matrix
    partial_line_issue_factor: float = 1.95  # the same for an MN-major line that crosses an edge
    unaligned_issue_factor: float = 1.0  # the same for a line that spans two cache lines
    sector_misaligned_issue_factor: float = 2.21  # the same for one that starts inside a sector
    throttling: float = 0.0137  # the relative clock drop under sustained MMA load on all SMs
    narrow_tile_throttling: float = 3.6  # extra, divided by tile_n, for reading A repeatedly
    l2_throttling: float = 0.00029  # extra, per line from L2
    ping_pong_throttling_fraction: float = 0.459  # of l2_throttling, for short ping-pong without a cluster
    throttling_onset: float = 22.8
    tma_store: float = 0.00907  # per unit of area, as are the next three
    line_store: float = 0.00639
    unaligned_line_store: float = 0.0159
    direct_store: float = 0.887
    transposed_store: float = 0.109  # extra, per tile
    ping_pong_store_fraction: float = 0.0234  # of the epilogue, which ping-pong does not hide
    last_store: float = 0.00384  # per unit of area, when all SMs store their last tile simultaneously
    queued_store: float = 0.105  # extra, per unit beyond what L2 accepts within one store latency
    partial_chunk: float = 0.0117  # if a tile's rows end in a partial line
    tile_overhead: float = 0.821
    multicast: float = 0.303
    multicast_per_block: float = 0.0792  # extra, per block of the cluster
    split_k_exchange: float = 0.971
    split_k_exchange_per_area: float = 0.0707
    second_pass: float = 4.0
    tail_region: float = 3.29


def estimate_total_time_us(regions: tuple[Candidate, ...], gpu: Gpu, costs: Costs = Costs()) -> float:
    """`regions` has one candidate for all of C, or one each for the main region and the tail region."""
    times = [estimate_time_us(region.aligned_layout, gpu, region.tiling, costs) for region in regions]
    return sum(times) + costs.tail_region * (len(regions) - 1)


def estimate_time_us(layout: GemmLayout, gpu: Gpu, tiling: Tiling, costs: Costs = Costs()) -> float:
    """Excludes packing and FP32 splitting, which take the same time for every tiling."""
    block_count = tiling.count_blocks(layout)
    wave_count = ceil_div(block_count, gpu.sm_count)
    step_count = wave_count * ceil_div(count_k_tiles(layout), tiling.cluster_k * tiling.k_splits)
    utilization = block_count / (wave_count * gpu.sm_count)
    area = tiling.tile_m * tiling.tile_n / 1024

    can_shift = can_shift_edge_tiles(layout)
    a_lines, a_reads, a_issues = _estimate_loads(layout.a, tiling.tile_m, tiling.cluster_m, can_shift, costs)
    b_lines, b_reads, b_issues = _estimate_loads(
        layout.b.transposed, tiling.tile_n, tiling.cluster_n, can_shift, costs
    )
    mma_passes = 1.5 if layout.precision == SGEMM else 1  # three products of half a line each
    mma_time = step_count * mma_passes * costs.mma * area
    l2_reads = step_count * utilization * (a_reads / tiling.cluster_n + b_reads / tiling.cluster_m)
    # L2 coalesces neighbouring SMs' requests for one line, if they run in lockstep and do not multicast.
    request_fraction = (
        costs.single_wave_request_fraction if wave_count == 1 else costs.multi_wave_request_fraction
    )
    l2_requests = sum(
        reads / multicast_size if multicast_size > 1 else reads * request_fraction
        for reads, multicast_size in ((a_reads, tiling.cluster_n), (b_reads, tiling.cluster_m))
    )
    issues = a_issues / tiling.cluster_n + b_issues / tiling.cluster_m
    shared_memory_lines = mma_passes * tiling.tile_m * (1 + tiling.tile_n / 64) + a_lines + b_lines
    operand_bytes = (layout.m + layout.n) * layout.k * layout.a.data_type.size * layout.batch
    memory_line_time = costs.line_from_memory * (1 + costs.memory_contention * utilization)
    limits = (
        step_count * costs.min_step,
        step_count * costs.load_latency / tiling.count_stages(layout, gpu),
        mma_time * _estimate_mma_slowdown(layout, tiling, wave_count, costs),
        step_count * costs.shared_memory_line * shared_memory_lines,
        step_count * costs.line_into_sm * (a_lines + b_lines),
        step_count * costs.line_issue * issues,
        costs.line_from_l2 * step_count * utilization * l2_requests,
        memory_line_time * operand_bytes / LINE_BYTES / gpu.sm_count,
    )
    main_loop_time = _compute_smooth_max(limits)
    throttled_fraction = mma_time / (mma_time + costs.throttling_onset)
    mma_throttling = costs.throttling + costs.narrow_tile_throttling / tiling.tile_n
    main_loop_time += throttled_fraction * utilization * mma_time * mma_throttling
    is_short_ping_pong = tiling.ping_pong and tiling.cluster_size == 1 and wave_count < MIN_LONG_KERNEL_WAVES
    l2_fraction = costs.ping_pong_throttling_fraction if is_short_ping_pong else 1
    main_loop_time += throttled_fraction * costs.l2_throttling * l2_reads * l2_fraction

    epilogue_time = costs.tile_overhead + _estimate_store_time_us(layout, tiling, utilization, costs)
    exposed_epilogues = 1 + (wave_count - 1) * (costs.ping_pong_store_fraction if tiling.ping_pong else 1)
    queued_area = max(0, area * utilization - _MAX_UNQUEUED_AREA)
    drain_time = costs.last_store * area * utilization + costs.queued_store * queued_area
    fill_time = costs.first_stage_line * (a_lines + b_lines)
    sm_time = fill_time + main_loop_time + epilogue_time * exposed_epilogues + drain_time
    has_partial_step = layout.k % PANEL_WIDTH > 0
    sm_time += issues * (costs.first_stage_issue + wave_count * costs.partial_step_issue * has_partial_step)
    memory_time = (
        costs.line_to_memory * layout.m * layout.n * layout.batch * layout.c.data_type.size / LINE_BYTES
    )
    b_bytes = layout.n * layout.k * layout.b.data_type.size
    if wave_count > 1 and b_bytes > gpu.l2_bytes:  # each band after the first reads B from memory again
        reread_bytes = (ceil_div(layout.m, tiling.band_rows) - 1) * b_bytes * layout.batch
        memory_time += costs.line_from_memory * reread_bytes / LINE_BYTES
    return (
        costs.startup
        + (costs.multicast + costs.multicast_per_block * tiling.cluster_size) * tiling.has_multicast
        + _compute_smooth_max((sm_time, memory_time / gpu.sm_count))
    )


def _estimate_mma_slowdown(layout: GemmLayout, tiling: Tiling, wave_count: int, costs: Costs) -> float:
    if tiling.consumer_count == 1 and has_promoted_accumulators(layout):
        return _SINGLE_CONSUMER_PROMOTION_FACTOR
    if tiling.ping_pong:
        return 1 + costs.ping_pong_overhead * (1 - 2 / wave_count)
    return costs.single_consumer_factor if tiling.consumer_count == 1 else 1.0


def _compute_smooth_max(values: tuple[float, ...]) -> float:
    norm: float = sum(value**_SMOOTH_MAX_EXPONENT for value in values) ** (1 / _SMOOTH_MAX_EXPONENT)
    return norm


def _estimate_store_time_us(layout: GemmLayout, tiling: Tiling, utilization: float, costs: Costs) -> float:
    """Returns the time from a tile's last MMA until its consumers can start the next tile."""
    store, area = tiling.select_store(layout), tiling.tile_m * tiling.tile_n / 1024
    if tiling.k_splits > 1:
        return costs.second_pass + area * 2 * (
            costs.tma_store + costs.split_k_exchange_per_area * utilization
        )
    if store.name == "TmaStore":
        store_cost = costs.tma_store
    elif store.name == "DirectStore" or not store.vector_length:
        store_cost = costs.direct_store
    else:
        vector_bytes = store.vector_length * layout.c.data_type.size
        store_cost = costs.line_store if vector_bytes >= 8 else costs.unaligned_line_store
    if tiling.cluster_k > 1:
        return costs.split_k_exchange + area * (
            costs.split_k_exchange_per_area + store_cost / tiling.cluster_k
        )
    has_partial_chunk = (
        not store.is_by_columns and tiling.tile_n > PANEL_WIDTH and tiling.tile_n % PANEL_WIDTH > 0
    )
    writer_count = 1 if tiling.ping_pong else min(tiling.consumer_count, 2)
    read_cost = layout.reads_c * (_STAGED_C_READ if store.name == "TmaStore" else _ELEMENTWISE_C_READ)
    reader_count = 1 if tiling.ping_pong else tiling.consumer_count
    tile_time = area * layout.c.data_type.size * (store_cost / writer_count + read_cost / reader_count)
    return tile_time + costs.transposed_store * store.is_by_columns + costs.partial_chunk * has_partial_chunk


def _estimate_loads(
    operand: Matrix, tile_rows: int, cluster_tiles: int, can_shift: bool, costs: Costs
) -> tuple[int, float, float]:
    """Returns the lines of `operand` in one step, and their costs to L2 and to one block's TMA, in lines.

    `operand` has K along its columns. A cluster covers `cluster_tiles` tiles of its rows.
    """
    is_k_major, row_count = operand.column_stride == 1, operand.rows
    line_count = min(row_count, tile_rows) if is_k_major else round_up(tile_rows, PANEL_WIDTH)
    has_unaligned_tiles = not is_k_major and tile_rows % PANEL_WIDTH and row_count > tile_rows
    if operand.is_sector_misaligned:
        read_factor, issue_factor = costs.sector_misaligned_read_factor, costs.sector_misaligned_issue_factor
    elif operand.leading_bytes % LINE_BYTES or has_unaligned_tiles:
        read_factor, issue_factor = costs.unaligned_read_factor, costs.unaligned_issue_factor
    else:
        read_factor = issue_factor = 1
    if is_k_major:
        outside_rows = min(tile_rows, -row_count % (tile_rows * cluster_tiles))
        is_edge_crossed = row_count > tile_rows and not can_shift
        edge_cost = (costs.out_of_bounds_issue_factor - 1) * outside_rows * is_edge_crossed
    else:
        has_partial_line = (min(row_count, tile_rows) if can_shift else row_count) % PANEL_WIDTH > 0
        edge_cost = (costs.partial_line_issue_factor - 1) * PANEL_WIDTH * has_partial_line
    return line_count, line_count * read_factor, line_count * issue_factor + edge_cost
