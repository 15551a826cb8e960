"""The tuned scans: selects a configuration of scan_short.cu or scan_long.cu, and plans its launches."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tcbench.common.errors import Unsupported
from tcbench.common.sizes import MAX_CLUSTER_SIZE, WARP_SIZE, ceil_div, next_power_of_two
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import allocate_workspace
from tcbench.cuda.plan import Plan
from tcbench.reductions.layout import Addresses, Segments, get_kernel, plan_single_launch

_MAX_ROWS = 8
_WARPS_PER_TILE = 8
_PREFETCH_BYTES = 3 * 2**20  # at a much larger distance, L2 evicts the values before they are used
_TARGET_UTILIZATION = 0.85  # the fraction of a warp's chunk that complete segments occupy
# These match look_back.cuh.
_LEVEL_BITS, _COUNTER_WORDS, _CLEAR_THREADS = 5, 32, 256


@dataclass(frozen=True)
class ScanConfig:
    """A warp's chunk has `row_count` vectors per lane. Segments that fit in a chunk use scan_short.cu."""

    row_count: int
    warp_count: int
    uses_cluster: bool = False  # a segment's blocks form a cluster; otherwise they use look-back
    uses_tensor_cores: bool = True


def select_scan_config(segments: Segments, gpu: Gpu) -> ScanConfig:
    length = segments.segment_length
    # A block partitions a segment more finely than a warp's chunk, which is faster once two warps are full.
    fills_warps = length % (4 * _compute_chunk_size(segments, 1)) == 0
    config = (not fills_warps and _select_short_config(segments)) or _select_long_config(segments, gpu)
    # Tensor cores save instructions but add latency, which limits small calls and look-back.
    tile_size = config.warp_count * _compute_chunk_size(segments, config.row_count)
    uses_look_back = not config.uses_cluster and length > tile_size
    is_faster = not segments.is_small and not uses_look_back and config.row_count > 1
    return replace(config, uses_tensor_cores=is_faster and can_use_tensor_cores(segments, gpu, config))


def can_use_tensor_cores(segments: Segments, gpu: Gpu, config: ScanConfig) -> bool:
    """All quads share one triangular matrix of ones, so segments must begin at the same offsets in each."""
    length = segments.segment_length
    is_regular = length.bit_count() == 1 and length >= segments.vector_size and not segments.out_misalignment
    return segments.supports_tensor_cores(gpu) and (
        is_regular or not _compute_warp_span(segments, config.row_count)
    )


def _select_short_config(segments: Segments) -> ScanConfig | None:
    def compute_utilization(row_count: int) -> float:
        utilization = _compute_warp_span(segments, row_count) / _compute_chunk_size(segments, row_count)
        return min(utilization, _TARGET_UTILIZATION)

    # A small input needs many warps with little work each, and a large one needs enough loads in flight.
    row_count = max((1,) if segments.is_small else (4, 6, _MAX_ROWS), key=compute_utilization)
    return ScanConfig(row_count, warp_count=4) if compute_utilization(row_count) else None


def _select_long_config(segments: Segments, gpu: Gpu) -> ScanConfig:
    def make_config(row_count: int, split_count: int = 1, uses_cluster: bool = False) -> ScanConfig:
        warp_count = ceil_div(padded_length, split_count * _compute_chunk_size(segments, row_count))
        return ScanConfig(row_count, warp_count, uses_cluster)

    padded_length = _compute_padded_length(segments)
    if segments.is_small:
        # Prefers a single launch: look-back needs another one to clear its workspace.
        clustered = [
            make_config(row_count, MAX_CLUSTER_SIZE, True) for row_count in (2, 4, 8) if gpu.is_hopper
        ]
        candidates = make_config(1), make_config(2), *clustered, make_config(4), make_config(8)
        feasible = [config for config in candidates if config.warp_count <= 16]
        return feasible[0] if feasible else ScanConfig(4, _WARPS_PER_TILE)
    if feasible := [config for config in map(make_config, (1, 2, 4)) if config.warp_count <= _WARPS_PER_TILE]:
        return feasible[0]
    split_count = ceil_div(padded_length, _WARPS_PER_TILE * _compute_chunk_size(segments, _MAX_ROWS))
    if 1 < split_count <= MAX_CLUSTER_SIZE and gpu.is_hopper:
        return make_config(_MAX_ROWS, next_power_of_two(split_count), uses_cluster=True)
    return make_config(_MAX_ROWS, split_count)


def _compute_chunk_size(segments: Segments, row_count: int) -> int:
    return row_count * WARP_SIZE * segments.vector_size


def _compute_warp_span(segments: Segments, row_count: int) -> int:
    """Returns the element count of the complete segments that fit in a chunk at any offset, or 0."""
    chunk_size, length = _compute_chunk_size(segments, row_count), segments.segment_length
    aligned_step = math.lcm(length, segments.vector_size)
    aligned_span = 0 if segments.out_misalignment else chunk_size - chunk_size % aligned_step
    ragged_span = (chunk_size - segments.vector_size + 1) // length * length
    return aligned_span if aligned_span >= _TARGET_UTILIZATION * ragged_span else ragged_span


def _compute_padded_length(segments: Segments) -> int:
    """Returns the maximum element count from the aligned address before a segment to the segment's end."""
    has_varying_alignment = segments.segment_count > 1 and segments.segment_length % segments.vector_size
    padding = segments.vector_size - 1 if has_varying_alignment else segments.out_misalignment
    return segments.segment_length + padding


def plan_scan(segments: Segments, gpu: Gpu, config: ScanConfig | None = None) -> Plan[Addresses]:
    config, length = config or select_scan_config(segments, gpu), segments.segment_length
    if config.uses_tensor_cores and not can_use_tensor_cores(segments, gpu, config):
        raise Unsupported(
            "a tensor-core scan requires compute capability 8.0 and, for short segments, an aligned output "
            "and a segment length that is a power of two of at least 8"
        )
    span = _compute_warp_span(segments, config.row_count)
    defines: dict[str, str | int] = {
        "INPUT": segments.data_type.cuda_type,
        "THREADS": config.warp_count * WARP_SIZE,
        "ROWS": config.row_count,
        "RAGGED": int(not segments.is_vector_aligned(span or length)),
        "TENSOR_CORES": int(config.uses_tensor_cores),
    }
    method = "tensor cores" if config.uses_tensor_cores else "shuffles"
    label = f"{method}, {config.warp_count} warps × {config.row_count} rows"
    if not span:
        return _plan_long_scan(segments, config, defines, label)
    fixed_length = length if length.bit_count() == 1 else 0
    kernel = get_kernel("scan_short.cu", "scan_short", **defines, SEGMENT=fixed_length)
    block_count = ceil_div(segments.element_count, span * config.warp_count)
    return plan_single_launch(label, kernel, block_count, segments, span)


def _plan_long_scan(
    segments: Segments, config: ScanConfig, defines: dict[str, str | int], label: str
) -> Plan[Addresses]:
    tile_size = config.warp_count * _compute_chunk_size(segments, config.row_count)
    split_count = ceil_div(_compute_padded_length(segments), tile_size)
    if config.uses_cluster:
        split_count = next_power_of_two(split_count)
        if split_count > MAX_CLUSTER_SIZE:
            raise Unsupported(
                f"a segment requires {split_count} blocks; the cluster limit is {MAX_CLUSTER_SIZE}"
            )
    level_count = 0 if config.uses_cluster else ceil_div((split_count - 1).bit_length(), _LEVEL_BITS)
    defines = defines | {"CLUSTER": 1 if level_count else split_count, "LEVELS": level_count}
    defines["PREFETCH_BYTES"] = _PREFETCH_BYTES if level_count and not segments.is_small else 0
    kernel = get_kernel("scan_long.cu", "scan_long", **defines)
    block_count = segments.segment_count * split_count
    if not level_count:
        label += f", clusters of {split_count}" * (split_count > 1)
        return plan_single_launch(label, kernel, block_count, segments)
    clear_kernel = get_kernel("scan_long.cu", "clear_workspace", **defines)
    word_count = _COUNTER_WORDS + level_count * block_count

    def launch(addresses: Addresses) -> None:
        x, out = addresses
        workspace = allocate_workspace(4 * word_count)
        clear_kernel.launch(
            ceil_div(word_count, _CLEAR_THREADS), np.uint64(workspace.ptr), np.int64(word_count)
        )
        params = segments.pack_params(x, out, workspace.ptr, split_count=split_count)
        kernel.launch_chained(block_count, params, early=True)

    return Plan(f"{label}, look-back", (kernel,), launch)
