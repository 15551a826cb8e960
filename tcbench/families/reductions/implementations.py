"""Registers the REDUCTION and PREFIXSUM implementations. Numba and the CUDA libraries load on first use."""

from dataclasses import replace
from functools import partial

import numpy as np

from tcbench.common.errors import Unsupported
from tcbench.common.sizes import ceil_div
from tcbench.core.implementation import Arrays, Call, Prepared, implements
from tcbench.cuda.device import Gpu
from tcbench.cuda.plan import Plan
from tcbench.families.planned import register_planner
from tcbench.families.reductions import cub, paper_algorithms
from tcbench.families.reductions.problem import FAMILIES, SegmentedProblem
from tcbench.reductions import scans, sums
from tcbench.reductions.layout import Addresses, Segments


def _plan_sum_variant(uses_tensor_cores: bool, segments: Segments, gpu: Gpu) -> Plan[Addresses]:
    if uses_tensor_cores and not (
        segments.supports_tensor_cores(gpu) and segments.segment_length >= segments.vector_size
    ):
        raise Unsupported(
            "a tensor-core sum requires compute capability 8.0 and a segment length of at least 8"
        )
    return sums.plan_sum(
        segments, gpu, replace(sums.select_sum_config(segments, gpu), uses_tensor_cores=uses_tensor_cores)
    )


def _plan_scan_variant(uses_tensor_cores: bool, segments: Segments, gpu: Gpu) -> Plan[Addresses]:
    config = scans.select_scan_config(segments, gpu)
    if config.row_count == 1:  # an MMA processes two rows
        config = replace(config, row_count=2, warp_count=ceil_div(config.warp_count, 2))
    return scans.plan_scan(segments, gpu, replace(config, uses_tensor_cores=uses_tensor_cores))


register_planner("tcbench", sums.plan_sum, "REDUCTION")
register_planner("tcbench", scans.plan_scan, "PREFIXSUM")
# Two variants of the tuned kernels that differ only in the use of tensor cores.
for _name, _uses_tensor_cores in {"tensor_cores": True, "shuffles": False}.items():
    register_planner(_name, partial(_plan_sum_variant, _uses_tensor_cores), "REDUCTION")
    register_planner(_name, partial(_plan_scan_variant, _uses_tensor_cores), "PREFIXSUM")
cub.register_implementations()
paper_algorithms.register_implementations()


@implements(*FAMILIES, name="cupy", applies=lambda problem: problem.precision == "fp16")
def _prepare_cupy(problem: SegmentedProblem, arrays: Arrays) -> Call:
    """Idiomatic CuPy: one row-wise operation on the complete segments, and one on the remainder."""
    x, out = arrays.x, arrays.out
    row_count, remainder = divmod(problem.elements, problem.segment)
    main_size = problem.elements - remainder
    regions = [(x[:main_size].reshape(row_count, -1), out[: main_size if problem.is_scan else row_count])]
    if remainder:
        regions.append((x[main_size:].reshape(1, -1), out[main_size if problem.is_scan else row_count :]))

    def compute_regions() -> None:
        for values, target in regions:
            axis = 1 if len(values) > 1 else None  # CuPy is far faster on one long row without an axis
            result = (values.cumsum if problem.is_scan else values.sum)(axis, np.float32)
            target[...] = result.ravel()

    return compute_regions


@implements(*FAMILIES, name="numba", place="cpu")
def _prepare_numba(problem: SegmentedProblem, arrays: Arrays) -> Prepared:
    from tcbench.families.reductions import cpu

    return cpu.prepare_numba(problem, arrays)
