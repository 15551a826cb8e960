"""Two-pass split-K, so that a small C fills the GPU. The second launch adds the splits in a fixed order."""

from ctypes import Structure, c_int64, c_uint64
from dataclasses import replace
from functools import lru_cache

from tcbench.common.dtypes import DataType
from tcbench.common.sizes import WARP_SIZE, ceil_div
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel, allocate_workspace
from tcbench.cuda.plan import Plan
from tcbench.gemm.layout import PARAMS_CACHE_SIZE, Binding, GemmArguments, GemmLayout, GemmPlanner, Matrix

_REDUCTION_WARP_COUNT = 8  # per block


class SplitKParams(Structure):
    _fields_ = (("gemm", GemmArguments), ("partials", c_uint64), ("is_cooperative", c_int64))


def plan_split_k(planner: GemmPlanner, split_count: int, layout: GemmLayout, gpu: Gpu) -> Plan[Binding]:
    """Plans an unbatched `layout`. `planner` gets a batch of `split_count` K splits, each of M×N outputs."""
    accumulator = layout.precision.accumulator
    partial_type = DataType.FP32 if accumulator is DataType.FP16 else accumulator
    element_count = layout.m * layout.n
    split_layout = GemmLayout(
        replace(layout.precision, output=partial_type),
        replace(layout.a, batch_stride=0),
        replace(layout.b, batch_stride=0),
        Matrix(partial_type, layout.m, layout.n, layout.n, 1, element_count),
        split_count,
        is_split_k=True,
    )
    split_plan, reduction_layout = planner(split_layout, gpu), replace(layout, batch=split_count)
    reduction_kernel = Kernel(
        "gemm/reduce_split_k.cu",
        "reduce_split_k",
        SplitKParams,
        **layout.defines | {"A_K_MAJOR": 1, "B_K_MAJOR": 1},
    )
    is_cooperative = (
        split_count > _REDUCTION_WARP_COUNT
        or element_count <= WARP_SIZE * _REDUCTION_WARP_COUNT * gpu.sm_count
    )
    block_count = ceil_div(element_count, WARP_SIZE * (1 if is_cooperative else _REDUCTION_WARP_COUNT))

    @lru_cache(PARAMS_CACHE_SIZE)
    def pack_params(binding: Binding, workspace_address: int) -> bytes:
        return bytes(
            SplitKParams(reduction_layout.build_arguments(binding), workspace_address, is_cooperative)
        )

    def launch(binding: Binding) -> None:
        workspace = allocate_workspace(split_count * element_count * partial_type.size)
        split_plan.launch(Binding(binding.a, binding.b, workspace.ptr))
        reduction_kernel.launch_chained(block_count, pack_params(binding, workspace.ptr), early=True)

    return Plan(split_plan.label, (*split_plan.kernels, reduction_kernel), launch)
