"""FP32 GEMM on fp16 tensor cores. A first kernel splits each element of A and B into two fp16 terms."""

from ctypes import Structure, c_float, c_int32, sizeof
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tcbench.common.dtypes import DataType
from tcbench.common.sizes import LINE_BYTES, ceil_div, round_up
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel, allocate_workspace
from tcbench.cuda.plan import Plan
from tcbench.gemm.hopper.launch import HopperGemm
from tcbench.gemm.hopper.tiling import Tiling
from tcbench.gemm.layout import PARAMS_CACHE_SIZE, Binding, GemmLayout
from tcbench.gemm.packing import COPY_FIELDS, Copy, compute_workspace_offsets, pack_copy_params

_BLOCK_ELEMENTS = 8192  # two vectors per thread
_MAX_GROUP_ROWS = 64
_MIN_STRIDED_ROWS = 16  # 64 contiguous bytes of a transposed source
_CLUSTER_SIZE = 4
_MIN_SHARED_ELEMENTS = 6 * _BLOCK_ELEMENTS  # of a row group that a cluster shares


class SplitRow(Structure):
    """See kernels/gemm/split_row.cuh."""

    _fields_ = (("exponent", c_int32), ("min_safe_sum", c_float))


class SplitParams(Structure):
    _fields_ = (
        *COPY_FIELDS,
        *((name, c_int32) for name in ("log_rows_per_block", "rounds_away", "shares_rows")),
    )


class SplitParamsPair(Structure):
    """See kernels/gemm/split.cu."""

    _fields_ = (("first", SplitParams), ("second", SplitParams))


class _RowPartition(NamedTuple):
    """The assignment of an operand's rows, in groups, to blocks or, if `is_shared`, to clusters."""

    row_count: int
    log_group_rows: int
    is_shared: bool

    def count_blocks(self, cluster_size: int) -> int:
        group_count = ceil_div(self.row_count, 1 << self.log_group_rows)
        return group_count * cluster_size if self.is_shared else round_up(group_count, cluster_size)


def plan_split_fp32(layout: GemmLayout, gpu: Gpu, tiling: Tiling) -> Plan[Binding]:
    """The fp16 terms have the size of a K-major FP32 copy, so their layout describes them as one."""
    padded_k = round_up(layout.k, LINE_BYTES // DataType.FP32.size)
    copies = [Copy(operand, layout.batch, padded_k) for operand in (layout.a, layout.b.transposed)]
    a, b = (replace(copy.target, columns=padded_k) for copy in copies)
    gemm = HopperGemm(layout, gpu, tiling, replace(layout, a=a, b=b.transposed, follows_packing=True))
    partitions = [_partition_rows(copy, gpu) for copy in copies]
    cluster_size = _CLUSTER_SIZE if any(partition.is_shared for partition in partitions) else 1
    split_kernel = Kernel("gemm/split.cu", "split_operands", SplitParamsPair, SplitRow, CLUSTER=cluster_size)
    block_counts = [partition.count_blocks(cluster_size) for partition in partitions]
    # Each operand's terms are followed by its SplitRows.
    offsets = compute_workspace_offsets(
        copies[i].size_bytes + partitions[i].row_count * sizeof(SplitRow) for i in (0, 1)
    )
    template = SplitParamsPair(
        *(
            copies[i].build_params(
                SplitParams,
                block_counts[i],
                log_rows_per_block=partitions[i].log_group_rows,
                rounds_away=i == 0,
                shares_rows=partitions[i].is_shared,
            )
            for i in (0, 1)
        )
    )

    @lru_cache(PARAMS_CACHE_SIZE)
    def pack_params(sources: tuple[int, ...], workspace: int) -> tuple[bytes, tuple[int, ...]]:
        terms = [workspace + offsets[i] for i in (0, 1)]
        split_rows = [terms[i] + copies[i].size_bytes for i in (0, 1)]
        return pack_copy_params(template, sources, terms), (*terms, *split_rows)

    def launch(binding: Binding) -> None:
        workspace = allocate_workspace(offsets[-1])
        params, split_addresses = pack_params(binding[:2], workspace.ptr)
        split_kernel.launch_chained(block_counts[0] + block_counts[1], params)
        gemm.launch(binding, split_addresses)

    return Plan(f"wgmma {tiling}, FP32 as two fp16 terms", (split_kernel, gemm.kernel), launch)


def _partition_rows(copy: Copy, gpu: Gpu) -> _RowPartition:
    row_count = copy.matrix_count * copy.source.rows
    min_rows = 1 if copy.source.column_stride == 1 else _MIN_STRIDED_ROWS
    log_group_rows = min(max(_BLOCK_ELEMENTS // copy.row_stride, min_rows), _MAX_GROUP_ROWS).bit_length() - 1
    is_long = copy.row_stride << log_group_rows >= _MIN_SHARED_ELEMENTS
    return _RowPartition(row_count, log_group_rows, is_long and row_count >> log_group_rows < gpu.sm_count)
