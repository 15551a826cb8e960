"""The algorithms of Dakkak et al. (ICS 2019) as implementations, each with WMMA and with mma.sync."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Literal

from tcbench.common.dtypes import DataType
from tcbench.common.errors import Unsupported, UsageError
from tcbench.common.sizes import ceil_div
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import allocate_workspace
from tcbench.cuda.plan import Plan
from tcbench.families.planned import register_planner
from tcbench.families.reductions.problem import FAMILIES, PrefixSum, Reduction, SegmentedProblem
from tcbench.reductions import scans, sums
from tcbench.reductions.layout import Addresses, Segments, get_kernel, plan_single_launch

_TILE_SIZE = 16
_INTERFACES = ("wmma", "mma")
_MAX_TILES_PER_WARP = 4096  # above this, a few warps would take seconds to traverse a long array
_ATOMIC_MODES = {"atomic": 1, "atomic_ballot": 2}


@dataclass(frozen=True)
class Algorithm:
    """kernels/reductions/paper/tile.cuh describes how these fields partition the work."""

    tile_step: int  # 16 for a tile of 16 segments, 256 for a packed one
    is_single_tile: bool = False
    is_cooperative: bool = False
    is_interleaved: bool = False
    whole_array_method: Literal["", "two_kernels", "three_kernels", "atomic", "atomic_ballot"] = ""
    warp_count: int = 8
    tiles_per_warp: int = 1  # applies where a segment is a single tile
    inner_segment_length: int = 4096  # the segment length of a whole-array algorithm's first pass
    interface: str = "mma"

    def is_applicable(self, problem: SegmentedProblem) -> bool:
        if problem.offset % _TILE_SIZE:
            return False
        if self.whole_array_method:
            return problem.segments.segment_count == 1
        tile_count, remainder = divmod(problem.segment, self.tile_step)
        warps_per_group = self.warp_count if self.is_cooperative else 1
        max_tile_count = 1 if self.is_single_tile else _MAX_TILES_PER_WARP * warps_per_group
        return not remainder and tile_count <= max_tile_count

    def count_blocks(self, segments: Segments) -> int:
        group_count = 1 if self.is_cooperative else self.warp_count * self.tiles_per_warp
        return ceil_div(segments.segment_count, group_count * _TILE_SIZE * _TILE_SIZE // self.tile_step)


_SEGMENTED_ALGORITHMS = {
    "16": Algorithm(16, is_single_tile=True),
    "256": Algorithm(256, is_single_tile=True),
    "16n": Algorithm(16),
    "16n_opt": Algorithm(16, is_interleaved=True),
    "16n_block": Algorithm(16, is_cooperative=True),
    "256n": Algorithm(256),
    "256n_block": Algorithm(256, is_cooperative=True),
}
_SUM_ALGORITHMS = {
    **_SEGMENTED_ALGORITHMS,
    **{
        f"two_kernels_{base}": replace(_SEGMENTED_ALGORITHMS[base], whole_array_method="two_kernels")
        for base in ("16n", "16n_block", "256n", "256n_block")
    },
    "atomic": Algorithm(256, whole_array_method="atomic"),
    "atomic_ballot": Algorithm(256, whole_array_method="atomic_ballot"),
}
_SCAN_ALGORITHMS = {
    **_SEGMENTED_ALGORITHMS,
    **{base: replace(_SEGMENTED_ALGORITHMS[base], warp_count=4, tiles_per_warp=2) for base in ("16", "256")},
    **{
        f"three_kernels_{base}": replace(_SEGMENTED_ALGORITHMS[base], whole_array_method="three_kernels")
        for base in ("256n", "256n_block")
    },
}


def plan_sum(algorithm: Algorithm, segments: Segments, gpu: Gpu) -> Plan[Addresses]:
    if not algorithm.whole_array_method:
        return _plan_single_kernel("sum", algorithm, segments, gpu)
    inner = replace(segments, segment_length=algorithm.inner_segment_length)
    first_pass = _plan_single_kernel("sum", algorithm, inner, gpu)
    if algorithm.whole_array_method == "two_kernels":
        return sums.add_partial_sum_pass(first_pass, inner.segment_count, inner.segment_count, gpu)

    def launch(addresses: Addresses) -> None:
        x, out = addresses
        import cupy

        cupy.cuda.runtime.memsetAsync(out, 0, DataType.FP32.size, cupy.cuda.get_current_stream().ptr)
        first_pass.launch(Addresses(x, out))

    return replace(first_pass, launch=launch)


def plan_scan(algorithm: Algorithm, segments: Segments, gpu: Gpu) -> Plan[Addresses]:
    """Three kernels sum each inner segment, scan those sums, and scan each segment with its carry-in.

    The paper scans first and adds the carry-in last, which rounds every result twice.
    """
    if not algorithm.whole_array_method:
        return _plan_single_kernel("scan", algorithm, segments, gpu)
    inner = replace(segments, segment_length=algorithm.inner_segment_length)
    first_pass = _plan_single_kernel("sum", algorithm, inner, gpu)
    second_pass = scans.plan_scan(Segments(DataType.FP32, inner.segment_count, inner.segment_count), gpu)
    third_pass = _plan_single_kernel("scan", algorithm, inner, gpu)

    def launch(addresses: Addresses) -> None:
        x, out = addresses
        totals, prefix_sums = (allocate_workspace(inner.segment_count * DataType.FP32.size) for _ in range(2))
        first_pass.launch(Addresses(x, totals.ptr))
        second_pass.launch(Addresses(totals.ptr, prefix_sums.ptr))
        third_pass.kernels[0].launch(
            algorithm.count_blocks(inner), inner.pack_params(x, out, prefix_sums.ptr)
        )

    return Plan(first_pass.label, first_pass.kernels + second_pass.kernels + third_pass.kernels, launch)


def _plan_single_kernel(
    operation: str, algorithm: Algorithm, segments: Segments, gpu: Gpu
) -> Plan[Addresses]:
    if not segments.supports_tensor_cores(gpu):
        raise Unsupported("requires compute capability 8.0: partial sums use bf16 tensor cores")
    kernel = get_kernel(
        f"paper/{operation}.cu",
        f"paper_{operation}",
        INPUT=segments.data_type.cuda_type,
        WMMA=int(algorithm.interface == "wmma"),
        WARPS=algorithm.warp_count,
        GROUPS=algorithm.tiles_per_warp,
        PACKED=int(algorithm.tile_step > _TILE_SIZE),
        COOPERATE=int(algorithm.is_cooperative),
        INTERLEAVE=int(algorithm.is_interleaved),
        SEGMENT=algorithm.tile_step if algorithm.is_single_tile else 0,
        ATOMIC=_ATOMIC_MODES.get(algorithm.whole_array_method, 0),
    )
    label = f"{algorithm.warp_count} warps"
    if algorithm.tiles_per_warp > 1:
        label += f", {algorithm.tiles_per_warp} tiles each"
    return plan_single_launch(label, kernel, algorithm.count_blocks(segments), segments)


def register_configurations(
    warps: Sequence[int], tiles: Sequence[int], inner_segments: Sequence[int]
) -> None:
    """See `tcbench.reductions.paper.register_sweep`."""
    if not set(warps) <= set(range(1, _TILE_SIZE + 1)) or not set(tiles) <= set(range(1, _TILE_SIZE + 1)):
        raise UsageError(f"warps and tiles must be integers from 1 to {_TILE_SIZE}, got {warps} and {tiles}")
    if not set(inner_segments) <= set(range(256, 65537, 256)):
        raise UsageError(f"inner_segments must be multiples of 256 up to 65536, got {inner_segments}")
    for (problem_type, name, base), warp_count in product(_list_algorithms(), warps):
        variants = {"": base}
        if base.is_single_tile:
            variants = {f"_p{count}": replace(base, tiles_per_warp=count) for count in tiles}
        elif base.whole_array_method and inner_segments:
            variants = {
                f"_s{length}": replace(base, inner_segment_length=length) for length in inner_segments
            }
        for suffix, variant in variants.items():
            _register_algorithm(
                problem_type, f"{name}_w{warp_count}{suffix}", replace(variant, warp_count=warp_count)
            )


def register_implementations() -> None:
    for problem_type, name, algorithm in _list_algorithms():
        _register_algorithm(problem_type, name, algorithm)


def _list_algorithms() -> Iterator[tuple[type[SegmentedProblem], str, Algorithm]]:
    for (problem_type, algorithms), interface in product(
        ((Reduction, _SUM_ALGORITHMS), (PrefixSum, _SCAN_ALGORITHMS)), _INTERFACES
    ):
        for name, algorithm in algorithms.items():
            yield problem_type, f"{interface}_{name}", replace(algorithm, interface=interface)


def _register_algorithm(problem_type: type[SegmentedProblem], name: str, algorithm: Algorithm) -> None:
    planner = partial(plan_scan if problem_type.is_scan else plan_sum, algorithm)
    register_planner(name, planner, FAMILIES[problem_type.is_scan], applies=algorithm.is_applicable)
