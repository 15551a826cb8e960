"""Plans the GEMM without tensor cores. It supports every precision, layout and GPU, without packing."""

from typing import NamedTuple

from tcbench.common.dtypes import DataType
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel
from tcbench.cuda.plan import Plan
from tcbench.gemm.ladder import count_blocks
from tcbench.gemm.layout import Binding, GemmArguments, GemmLayout, plan_single_launch


class SimtTiling(NamedTuple):
    block_mn: int
    block_k: int
    threads_mn: int


def plan_simt(layout: GemmLayout, gpu: Gpu, tiling: SimtTiling | None = None) -> Plan[Binding]:
    block_mn, block_k, threads_mn = tiling or _select_tiling(layout, gpu)
    block_count = count_blocks(layout, block_mn, block_mn)
    defines = layout.defines | {"BLOCK_MN": block_mn, "BLOCK_K": block_k, "THREADS_MN": threads_mn}
    kernel = Kernel("gemm/simt.cu", "simt", GemmArguments, **defines, IS_SPLIT_K=int(layout.is_split_k))
    return plan_single_launch(f"simt {block_mn}x{block_mn}x{block_k}", kernel, block_count, layout)


def _select_tiling(layout: GemmLayout, gpu: Gpu) -> SimtTiling:
    def count_tiles(tile_size: int) -> int:
        return count_blocks(layout, tile_size, tile_size)

    # A small GEMM is latency-bound, so it uses many small tiles and few, long K steps.
    if count_tiles(16) <= 3 * gpu.sm_count:
        is_tiny = count_tiles(8) <= 2 * gpu.sm_count
        return SimtTiling(8, 64, 8) if is_tiny else SimtTiling(16, 64 if layout.k > 32 else 32, 8)
    # An FP64 accumulator takes two registers, so two blocks of the largest tile would not fit on an SM.
    is_fp64 = layout.precision.accumulator is DataType.FP64
    if not is_fp64 and min(layout.m, layout.n) > 64 and count_tiles(128) >= gpu.sm_count:
        return SimtTiling(128, 8, 16)
    # Use smaller tiles if the next size would be half empty or give too few blocks to fill the GPU.
    if count_tiles(16) <= 2 * count_tiles(32):
        return SimtTiling(16, 16, 8)
    if count_tiles(32) <= 2 * count_tiles(64) or count_tiles(64) < gpu.sm_count:
        return SimtTiling(32, 16, 8)
    return SimtTiling(64, 16, 16)
