"""Splits C into a main region and a tail region to reduce wave quantization.

The main region has as many rows, or columns, as fill complete waves. The tail region has its own tiling, and
its blocks start on each SM as the main region's blocks exit.
"""

from collections.abc import Iterable, Iterator
from functools import partial

from tcbench.common.sizes import ceil_div
from tcbench.cuda.device import Gpu
from tcbench.cuda.plan import Plan
from tcbench.gemm.hopper.candidates import Candidate
from tcbench.gemm.hopper.launch import Region, plan_aligned_gemm
from tcbench.gemm.layout import Binding, GemmLayout
from tcbench.gemm.transpose import plan_oriented

_MIN_MAIN_TILE_ELEMENTS = 128 * 176


def enumerate_tail_splits(
    candidates: Iterable[Candidate], gpu: Gpu
) -> Iterator[tuple[Candidate, GemmLayout]]:
    """For each large tiling, yields the region before its last wave, and the untransposed tail region."""
    for tiling, is_transposed, layout in candidates:
        if tiling.tile_m * tiling.tile_n < _MIN_MAIN_TILE_ELEMENTS or not tiling.has_multicast:
            continue
        tiles_m, tiles_n = tiling.count_cluster_tiles(layout)
        tiles_per_wave = gpu.sm_count // tiling.cluster_size
        main_tile_count = (ceil_div(tiles_m * tiles_n, tiles_per_wave) - 1) * tiles_per_wave
        main_m = main_tile_count // tiles_n * tiling.tile_m * tiling.cluster_m
        main_n = main_tile_count // tiles_m * tiling.tile_n * tiling.cluster_n
        for main, tail in (
            (layout.resize_output(main_m, layout.n), layout.resize_output(layout.m - main_m, layout.n)),
            (layout.resize_output(layout.m, main_n), layout.resize_output(layout.m, layout.n - main_n)),
        ):
            if main.m and main.n:
                yield Candidate(tiling, is_transposed, main), tail.transposed if is_transposed else tail


def plan_tail_split(layout: GemmLayout, gpu: Gpu, main: Candidate, tail: Candidate) -> Plan[Binding]:
    def plan_region(region: Region, candidate: Candidate) -> Plan[Binding]:
        planner = partial(plan_aligned_gemm, tiling=candidate.tiling, region=region)
        return plan_oriented(planner, candidate.is_transposed, candidate.untransposed_layout, gpu)

    main_plan, tail_plan = plan_region("main", main), plan_region("tail", tail)
    tail_layout = tail.untransposed_layout
    row, column = layout.m - tail_layout.m, layout.n - tail_layout.n
    a_offset, b_offset = layout.a.compute_byte_offset(row, 0), layout.b.compute_byte_offset(0, column)
    c_offset = layout.c.compute_byte_offset(row, column)

    def launch(binding: Binding) -> None:
        main_plan.launch(binding)
        tail_plan.launch(
            Binding(binding.a + a_offset, binding.b + b_offset, binding.c + c_offset, *binding[3:])
        )

    tail_size = f"{tail_layout.m} rows" if row else f"{tail_layout.n} columns"
    label = f"{main_plan.label}; last {tail_size} by {tail_plan.label}"
    return Plan(label, main_plan.kernels + tail_plan.kernels, launch)
