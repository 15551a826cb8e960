"""Selects the split count and the tiling for two-pass split-K on the SIMT and mma.sync kernels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from tcbench.common.dtypes import DataType
from tcbench.common.sizes import ceil_div
from tcbench.cuda.device import Gpu
from tcbench.cuda.plan import Plan
from tcbench.gemm import ladder, simt
from tcbench.gemm.layout import Binding, GemmLayout, GemmPlanner
from tcbench.gemm.split_k import plan_split_k

_K_UNIT = 64  # K_UNIT of kernels/gemm/ladder/k_split.cuh
_BLOCK_OVERHEAD_UNITS = 2  # the cost of a block's prologue and epilogue, in K units
_SMALL_SPLIT_COUNT, _MAX_WAVE_COUNT = 4, 4

# Values are the throughput of a fully occupied SM, relative to the fastest tiling.
_SIMT_EFFICIENCIES = {
    simt.SimtTiling(8, 64, 8): 0.25,
    simt.SimtTiling(16, 64, 8): 0.5,
    simt.SimtTiling(32, 16, 8): 0.8,
    simt.SimtTiling(64, 16, 16): 1.0,
}
_DEFAULT_MMA_EFFICIENCIES = {ladder.MMA_SYNC_TILINGS[-1]: 1.0}
_MMA_EFFICIENCIES_BY_INPUT_TYPE = {
    DataType.FP32: _DEFAULT_MMA_EFFICIENCIES | {ladder.SMALL_TILING: 0.65},
    DataType.FP64: ladder.FP64_TILING_EFFICIENCIES,
}


class _Candidate(NamedTuple):
    planner: GemmPlanner
    tile_size: int
    efficiency: float
    blocks_per_sm: int
    can_hide_latency: bool  # even with one block per SM


def plan_split_k_simt(layout: GemmLayout, gpu: Gpu) -> Plan[Binding] | None:
    """Returns None if a single split is estimated to be fastest."""
    candidates = [
        _Candidate(
            partial(simt.plan_simt, tiling=tiling),
            tiling.block_mn,
            efficiency,
            blocks_per_sm=4,
            can_hide_latency=False,
        )
        for tiling, efficiency in _SIMT_EFFICIENCIES.items()
    ]
    return _plan_fastest(candidates, layout, gpu)


def plan_split_k_mma_sync(layout: GemmLayout, gpu: Gpu) -> Plan[Binding] | None:
    """Returns None if a single split is estimated to be fastest."""
    candidates = [
        _Candidate(
            partial(ladder.mma_sync, tiling=tiling),
            tiling.block_m,
            efficiency,
            blocks_per_sm=min(2, max_blocks_per_sm),
            can_hide_latency=tiling != ladder.SMALL_TILING,
        )
        for tiling, efficiency in _MMA_EFFICIENCIES_BY_INPUT_TYPE.get(
            layout.precision.input, _DEFAULT_MMA_EFFICIENCIES
        ).items()
        if (max_blocks_per_sm := gpu.shared_bytes_per_block // tiling.shared_bytes)
    ]
    return _plan_fastest(candidates, layout, gpu)


def _plan_fastest(candidates: list[_Candidate], layout: GemmLayout, gpu: Gpu) -> Plan[Binding] | None:
    estimates = (
        estimate for candidate in candidates for estimate in _estimate_split_times(candidate, layout, gpu)
    )
    _, split_count, planner = min(estimates, key=itemgetter(0))
    if split_count == 1:
        return None
    plan = plan_split_k(planner, split_count, layout, gpu)
    return replace(plan, label=f"{plan.label}, split-K {split_count} in two passes")


def _estimate_split_times(
    candidate: _Candidate, layout: GemmLayout, gpu: Gpu
) -> Iterator[tuple[float, int, GemmPlanner]]:
    """Yields (time of the busiest SM, split count, planner) for split counts that fill complete waves."""
    tile_count = ladder.count_blocks(layout, candidate.tile_size, candidate.tile_size)
    blocks_per_wave = candidate.blocks_per_sm * gpu.sm_count
    split_counts = [1] if candidate.can_hide_latency or tile_count >= blocks_per_wave else []
    if tile_count < blocks_per_wave:
        # A small split count can leave much of a single wave idle, so also try several waves.
        max_wave_count = _MAX_WAVE_COUNT if blocks_per_wave // tile_count < _SMALL_SPLIT_COUNT else 1
        split_counts += [
            min(wave_count * blocks_per_wave // tile_count, layout.k // _K_UNIT)
            for wave_count in range(1, max_wave_count + 1)
        ]
    for split_count in split_counts:
        work = candidate.tile_size**2 * (ceil_div(layout.k, split_count * _K_UNIT) + _BLOCK_OVERHEAD_UNITS)
        yield (
            ceil_div(tile_count * split_count, gpu.sm_count) * work / candidate.efficiency,
            split_count,
            candidate.planner,
        )
