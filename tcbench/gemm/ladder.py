"""Planners of the WMMA and mma.sync GEMM kernels, in order of increasing speed. See docs/ladder.md."""

from dataclasses import dataclass, replace

from tcbench.common.dtypes import DataType
from tcbench.common.errors import Unsupported
from tcbench.common.sizes import LINE_BYTES, VECTOR_BYTES, WARP_SIZE, ceil_div
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel
from tcbench.cuda.plan import Plan
from tcbench.gemm.layout import Binding, GemmArguments, GemmLayout, plan_single_launch
from tcbench.gemm.packing import plan_with_packing

_MAX_BLOCK_COUNT = 2**31 - 1
_MAX_NAIVE_FLOPS = 3e11

# By family, the minimum compute capability whose tensor cores support its input type.
WMMA_MIN_CAPABILITIES = {"HGEMM": 75, "BF16GEMM": 80}
MMA_SYNC_MIN_CAPABILITIES = {
    "HGEMM": 80,
    "BF16GEMM": 80,
    "TF32GEMM": 80,
    "INT8GEMM": 80,
    "DGEMM": 80,
    "FP8GEMM": 89,
}


@dataclass(frozen=True)
class Tiling:
    """The tile sizes and the pipeline depth of a kernel.

    Attributes:
        block_m, block_n: The rows and columns of C that a thread block computes.
        warp_m, warp_n: The rows and columns of C that a warp computes.
        k_bytes: The K extent of one stage. It is in bytes, so that a tiling applies to every input type.
        stages: The number of pipeline stages in shared memory.
    """

    block_m: int
    block_n: int
    warp_m: int
    warp_n: int
    k_bytes: int
    stages: int

    @property
    def shared_bytes(self) -> int:
        """The shared memory that the stages require, without padding."""
        return self.stages * (self.block_m + self.block_n) * self.k_bytes

    def can_transpose(self, data_type: DataType) -> bool:
        """Whether an operand of `data_type` may be M- or N-major.

        For types over 16 bits, each pass of the copy must cover a multiple of four complete lines.
        """
        if data_type.size <= 2:
            return data_type.size == 2
        warp_count = self.block_m * self.block_n // (self.warp_m * self.warp_n)
        line_sizes = (self.block_m * data_type.size, self.block_n * data_type.size)
        return all(
            line_bytes % LINE_BYTES == 0 and warp_count * WARP_SIZE * VECTOR_BYTES % (4 * line_bytes) == 0
            for line_bytes in line_sizes
        )

    def build_defines(self, data_type: DataType) -> dict[str, str | int]:
        return {
            "BLOCK_M": self.block_m,
            "BLOCK_N": self.block_n,
            "BLOCK_K": self.k_bytes // data_type.size,
            "WARP_M": self.warp_m,
            "WARP_N": self.warp_n,
            "STAGES": self.stages,
        }

    def format_label(self, data_type: DataType) -> str:
        tile = f"{self.block_m}x{self.block_n}x{self.k_bytes // data_type.size}"
        return f"{tile}, {self.stages} stages" if self.stages > 1 else tile


_NAIVE_TILING = Tiling(64, 64, 16, 16, k_bytes=32, stages=1)
_SHARED_TILING = Tiling(128, 128, 64, 32, k_bytes=64, stages=2)
SMALL_TILING = Tiling(32, 32, 16, 16, k_bytes=128, stages=4)
# Largest first.
MMA_SYNC_TILINGS = (
    Tiling(128, 256, 64, 64, k_bytes=128, stages=3),
    Tiling(128, 256, 64, 64, k_bytes=64, stages=4),  # for GPUs with 99 KB of shared memory
    Tiling(128, 128, 64, 32, k_bytes=128, stages=3),
    Tiling(64, 64, 32, 32, k_bytes=128, stages=3),
)
_TILINGS_BY_INPUT_TYPE = {
    DataType.FP32: (*MMA_SYNC_TILINGS, SMALL_TILING),
    # fp8 accumulates each instruction's result separately, and larger tiles leave no registers for that.
    DataType.FP8: (Tiling(128, 128, 64, 32, k_bytes=64, stages=4), MMA_SYNC_TILINGS[-1]),
}
# An FP64 accumulator takes two registers. Values are the fraction of peak throughput that an SM reaches.
FP64_TILING_EFFICIENCIES = {
    Tiling(128, 128, 64, 32, k_bytes=128, stages=4): 1.0,
    Tiling(64, 64, 32, 32, k_bytes=128, stages=4): 0.9,
    SMALL_TILING: 0.7,
}


def plan_wmma_naive(layout: GemmLayout, gpu: Gpu) -> Plan[Binding]:
    require_tensor_cores(layout, gpu, {"HGEMM": WMMA_MIN_CAPABILITIES["HGEMM"]})
    if layout.flops_per_matrix * layout.batch > _MAX_NAIVE_FLOPS:
        raise Unsupported(f"wmma_naive is limited to {_MAX_NAIVE_FLOPS:g} FLOPs to keep sweeps short")
    return _plan_tiled_kernel("wmma_naive", layout, gpu, _NAIVE_TILING)


def plan_wmma_shared(layout: GemmLayout, gpu: Gpu) -> Plan[Binding]:
    require_tensor_cores(layout, gpu, WMMA_MIN_CAPABILITIES)
    return _plan_tiled_kernel("wmma_shared", layout, gpu, _SHARED_TILING)


def mma_sync(layout: GemmLayout, gpu: Gpu, tiling: Tiling | None = None) -> Plan[Binding]:
    """Plans a GEMM on the mma.sync kernel.

    Args:
        layout: The sizes, data types and strides of A, B and C.
        gpu: The target GPU.
        tiling: The tile sizes and stage count. By default they are selected from `layout` and `gpu`.

    Returns:
        A plan that packs A and B if necessary and then launches the kernel.

    Raises:
        Unsupported: The kernel or `gpu` does not support the precision, `tiling` exceeds the shared
            memory of `gpu`, or the tile count exceeds the maximum grid size.
    """
    require_tensor_cores(layout, gpu, MMA_SYNC_MIN_CAPABILITIES)
    select_tiling = _select_fp64_tiling if layout.precision.input is DataType.FP64 else _select_tiling
    tiling = tiling or _increase_stage_count(select_tiling(layout, gpu), layout, gpu)
    if tiling.shared_bytes > gpu.shared_bytes_per_block:
        raise Unsupported(
            f"tiling requires {tiling.shared_bytes} bytes of shared memory; "
            f"the limit is {gpu.shared_bytes_per_block}"
        )
    return _plan_tiled_kernel("mma_sync", layout, gpu, tiling)


def require_tensor_cores(layout: GemmLayout, gpu: Gpu, min_capabilities: dict[str, int]) -> None:
    """Raises `Unsupported` unless `gpu` has the capability that `min_capabilities` lists for the family."""
    family = layout.precision.family
    if family not in min_capabilities:
        raise Unsupported(f"no kernel for {family}")
    if gpu.capability < min_capabilities[family]:
        raise Unsupported(f"requires sm_{min_capabilities[family]} or later")


def count_blocks(layout: GemmLayout, block_m: int, block_n: int) -> int:
    """Returns the grid size that kernels/gemm/ladder/tile_order.cuh expects."""
    block_count = ceil_div(layout.m, block_m) * ceil_div(layout.n, block_n) * layout.batch
    if block_count > _MAX_BLOCK_COUNT:
        raise Unsupported(f"requires {block_count} blocks; the grid limit is {_MAX_BLOCK_COUNT}")
    return block_count


def _select_tiling(layout: GemmLayout, gpu: Gpu) -> Tiling:
    """Returns the largest tiling that fits, occupies 3/4 of the SMs and is over half full along M and N."""
    tilings = _TILINGS_BY_INPUT_TYPE.get(layout.precision.input, MMA_SYNC_TILINGS)
    for tiling in tilings:
        has_enough_memory = tiling.shared_bytes <= gpu.shared_bytes_per_block
        is_filled = 2 * layout.m > tiling.block_m and 2 * layout.n > tiling.block_n
        if (
            has_enough_memory
            and is_filled
            and 4 * count_blocks(layout, tiling.block_m, tiling.block_n) >= 3 * gpu.sm_count
        ):
            return tiling
    return tilings[-1]


def _select_fp64_tiling(layout: GemmLayout, gpu: Gpu) -> Tiling:
    """FP64 is compute-bound at any size, so this minimises the work of the busiest SM."""

    def estimate_relative_time(tiling: Tiling) -> float:
        wave_count = ceil_div(count_blocks(layout, tiling.block_m, tiling.block_n), gpu.sm_count)
        return wave_count * tiling.block_m * tiling.block_n / FP64_TILING_EFFICIENCIES[tiling]

    return min(
        (tiling for tiling in FP64_TILING_EFFICIENCIES if tiling.shared_bytes <= gpu.shared_bytes_per_block),
        key=estimate_relative_time,
    )


def _increase_stage_count(tiling: Tiling, layout: GemmLayout, gpu: Gpu) -> Tiling:
    """A small block that is alone on its SM needs a deeper pipeline to hide memory latency."""
    is_single_wave = (
        tiling == SMALL_TILING and count_blocks(layout, tiling.block_m, tiling.block_n) <= gpu.sm_count
    )
    return replace(tiling, stages=8) if is_single_wave else tiling


def _plan_tiled_kernel(name: str, layout: GemmLayout, gpu: Gpu, tiling: Tiling) -> Plan[Binding]:
    data_type, block_count = layout.precision.input, count_blocks(layout, tiling.block_m, tiling.block_n)

    def plan_aligned(aligned: GemmLayout, _: Gpu) -> Plan[Binding]:
        defines = aligned.defines | tiling.build_defines(data_type)
        kernel = Kernel(
            f"gemm/ladder/{name}.cu", name, GemmArguments, **defines, IS_SPLIT_K=int(layout.is_split_k)
        )
        return plan_single_launch(f"{name} {tiling.format_label(data_type)}", kernel, block_count, aligned)

    return plan_with_packing(layout, gpu, plan_aligned, k_major_only=not tiling.can_transpose(data_type))
