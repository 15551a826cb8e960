"""The CUB implementations: its device-wide algorithms, and kernels on its warp and block collectives."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np

from tcbench.common.cache import compute_digest, get_cache_directory, translate_cache_errors
from tcbench.common.errors import Unsupported
from tcbench.common.sizes import WARP_SIZE, ceil_div
from tcbench.core.implementation import Arrays, Call, Prepared, implements
from tcbench.cuda.compiler import KERNELS
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel
from tcbench.cuda.plan import Plan
from tcbench.cuda.toolkit import find_toolkit
from tcbench.families.planned import bind_plans
from tcbench.families.reductions.problem import FAMILIES, SegmentedProblem
from tcbench.reductions.layout import Addresses, SegmentParams, plan_single_launch

_MAX_SINGLE_BLOCK_LENGTH = 2**20
_MAX_BY_KEY_ELEMENTS = 2**31 - 2**16  # indices are 32 bits, and extend to the end of the last tile
_CLEAR_THREADS = 128
_TILE_STATE_BYTES, _SPARE_TILE_STATES = 16 + 4, 64


def prepare_best(problem: SegmentedProblem, arrays: Arrays) -> Prepared:
    from tcbench.families.reductions import cub_compute

    calls = cub_compute.prepare_candidates(problem, arrays, _MAX_SINGLE_BLOCK_LENGTH)
    calls |= bind_plans(_list_segmented_scan_plans(problem), problem.bind(arrays))
    if _is_by_key_candidate(problem):
        calls["by key"] = prepare_by_key(problem, arrays)
    for label, kernel in _make_fixed_size_kernels(problem).items():
        calls[label] = _prepare_fixed_size(problem, arrays, kernel)
    if not calls:
        raise Unsupported(f"no available CUB algorithm supports {problem.elements} elements")
    return Prepared(calls)


def _list_candidate_kernels(problem: SegmentedProblem, gpu: Gpu) -> list[Kernel]:
    kernels = [plan.kernels[0] for plan in _list_segmented_scan_plans(problem)]
    kernels += [_make_kernel("by_key", "by_key", problem)] * _is_by_key_candidate(problem)
    return [*kernels, *_make_fixed_size_kernels(problem).values()]


def _make_fixed_size_kernels(problem: SegmentedProblem) -> dict[str, Kernel]:
    has_equal_segments = (
        problem.elements % problem.segment == 0 and 1 < problem.segments.segment_count < 2**31
    )
    if problem.is_scan or not has_equal_segments or problem.segment > _MAX_SINGLE_BLOCK_LENGTH:
        return {}
    label = "DeviceSegmentedReduce, fixed size"
    make_kernel = partial(_make_kernel, "fixed_size", "fixed_size", problem)
    return {label: make_kernel(FULL_OCCUPANCY=0), f"{label}, 32 registers": make_kernel(FULL_OCCUPANCY=1)}


def _prepare_fixed_size(problem: SegmentedProblem, arrays: Arrays, kernel: Kernel) -> Call:
    import cupy

    segments_per_block, segment_count = cupy.empty(1, np.int32), problem.segments.segment_count
    query_kernel = _make_kernel("fixed_size", "get_segments_per_block", problem, FULL_OCCUPANCY=0)
    query_kernel.launch(1, segments_per_block, np.int32(problem.segment))
    params = problem.segments.pack_params(arrays.x.data.ptr, arrays.out.data.ptr, split_count=segment_count)
    return partial(kernel.launch, ceil_div(segment_count, int(segments_per_block[0])), params)


def _is_by_key_candidate(problem: SegmentedProblem) -> bool:
    return problem.segments.segment_count > 1 and problem.elements <= _MAX_BY_KEY_ELEMENTS


def prepare_by_key(problem: SegmentedProblem, arrays: Arrays) -> Call:
    import cupy

    if problem.elements > _MAX_BY_KEY_ELEMENTS:
        raise Unsupported(f"the by-key kernels use 32-bit indices: at most {_MAX_BY_KEY_ELEMENTS} elements")
    query_kernel, clear_kernel, main_kernel = (
        _make_kernel("by_key", name, problem) for name in ("get_tile_size", "clear_tiles", "by_key")
    )
    tile_size = cupy.empty(1, np.int32)
    query_kernel.launch(1, tile_size)
    tile_count = ceil_div(problem.elements, int(tile_size[0]))
    workspace = cupy.empty(_TILE_STATE_BYTES * (tile_count + _SPARE_TILE_STATES), np.uint8)

    def launch() -> None:
        addresses = arrays.x.data.ptr, arrays.out.data.ptr, workspace.data.ptr
        params = problem.segments.pack_params(*addresses, split_count=tile_count)
        clear_kernel.launch(ceil_div(tile_count, _CLEAR_THREADS), params)
        main_kernel.launch(tile_count, params)

    return launch


def _list_segmented_scan_plans(problem: SegmentedProblem) -> list[Plan[Addresses]]:
    if (
        not problem.is_scan
        or problem.segment > _MAX_SINGLE_BLOCK_LENGTH
        or problem.segments.segment_count >= 2**31
    ):
        return []
    kernel = _make_kernel("scan_by_offsets", "scan_by_offsets", problem)
    return [_plan_kernel("DeviceSegmentedScan", kernel, problem, problem.segment)]


def _list_warp_plans(problem: SegmentedProblem) -> list[Plan[Addresses]]:
    kernels = {
        thread_count: _make_kernel(
            "primitives", "warp_collective", problem, THREADS=thread_count, SEGMENT=problem.segment
        )
        for thread_count in (256, 1024)
    }
    return [
        _plan_kernel(f"{thread_count} threads", kernel, problem, thread_count)
        for thread_count, kernel in kernels.items()
    ]


def _list_block_plans(problem: SegmentedProblem) -> list[Plan[Addresses]]:
    """Plans the three largest item counts, up to 32, for which threads × items is the segment length."""
    length, plans = problem.segment, []
    item_counts = [count for count in (32, 16, 8, 4, 2, 1) if WARP_SIZE <= length // count <= 1024]
    for item_count in item_counts[:3]:
        thread_count = length // item_count
        kernel = _make_kernel(
            "primitives", "block_collective", problem, THREADS=thread_count, ITEMS=item_count
        )
        plans.append(_plan_kernel(f"{thread_count} threads × {item_count} items", kernel, problem, length))
    return plans


def _plan_kernel(
    label: str, kernel: Kernel, problem: SegmentedProblem, elements_per_block: int
) -> Plan[Addresses]:
    return plan_single_launch(label, kernel, ceil_div(problem.elements, elements_per_block), problem.segments)


def _make_kernel(file: str, entry: str, problem: SegmentedProblem, **defines: int) -> Kernel:
    path, data_type = _create_source_directory() / f"{file}.cu", problem.segments.data_type
    return Kernel(path, entry, SegmentParams, INPUT=data_type.cuda_type, SCAN=int(problem.is_scan), **defines)


@cache
def _create_source_directory() -> Path:
    """Creates a directory of symbolic links to the .cu files and to cuda-cccl's headers.

    A source file's directory is searched first, so these headers override the CUDA toolkit's older CUB.
    """
    headers = find_toolkit().cub_directory
    targets = [headers / name for name in ("cub", "cuda", "nv", "thrust")]
    targets += sorted((KERNELS / "reductions/cub").glob("*.cu"))
    directory = get_cache_directory() / f"cub-{compute_digest(*map(str, targets))[:16]}"
    with translate_cache_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        for target in targets:
            with suppress(FileExistsError):
                (directory / target.name).symlink_to(target.absolute())
    return directory


def _register_collective(
    name: str, list_plans: Callable[[SegmentedProblem], list[Plan[Addresses]]], lengths: range
) -> None:
    def list_kernels(problem: SegmentedProblem, gpu: Gpu) -> list[Kernel]:
        return [plan.kernels[0] for plan in list_plans(problem)]

    def is_applicable(problem: SegmentedProblem) -> bool:
        return problem.segment.bit_count() == 1 and problem.segment in lengths

    @implements(*FAMILIES, name=name, kernels=list_kernels, applies=is_applicable)
    def prepare_collective(problem: SegmentedProblem, arrays: Arrays) -> Prepared:
        return Prepared(bind_plans(list_plans(problem), problem.bind(arrays)))


def register_implementations() -> None:
    implements(*FAMILIES, name="cub_best", kernels=_list_candidate_kernels)(prepare_best)
    implements(
        *FAMILIES, name="cub_by_key", kernels=lambda problem, _: [_make_kernel("by_key", "by_key", problem)]
    )(prepare_by_key)
    _register_collective("cub_warp", _list_warp_plans, range(2, WARP_SIZE + 1))
    _register_collective("cub_block", _list_block_plans, range(WARP_SIZE, 16384 + 1))
