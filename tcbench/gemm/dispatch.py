"""Selects the GEMM kernel from a layout's sizes, data types and alignment, and from the GPU."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tcbench.common.dtypes import DataType
from tcbench.common.errors import Unsupported
from tcbench.cuda.device import Gpu
from tcbench.cuda.plan import Plan
from tcbench.gemm import ladder, simt, split_k_config, tiny_batch
from tcbench.gemm.gemv import planner as gemv
from tcbench.gemm.hopper import planner as hopper
from tcbench.gemm.layout import Binding, GemmLayout
from tcbench.gemm.packing import compute_packing
from tcbench.gemm.precisions import SGEMM
from tcbench.gemm.transpose import plan_transposed


class Rule(NamedTuple):
    """If `is_applicable`, `planner` returns the plan, or None to defer to the following rules."""

    name: str
    is_applicable: Callable[[GemmLayout, Gpu], bool]
    planner: Callable[[GemmLayout, Gpu], Plan[Binding] | None]


class _WorkLimit(NamedTuple):
    flops: int
    k: int

    def is_satisfied_by(self, flops: int, k: int) -> bool:
        return flops <= self.flops and k <= self.k


# Within these limits, an extra launch costs more than the faster kernel that it enables saves. The launch
# splits FP32 operands into fp16 terms, packs operands or transposes them.
_FP32_SPLIT_LIMIT = _WorkLimit(flops=2**26, k=512)
_PACKING_LIMIT = _WorkLimit(flops=2**24, k=256)
_TRANSPOSE_LIMIT = _WorkLimit(flops=2**27, k=384)
# The corresponding limits on max(M, N, K), for any batch size.
_MAX_UNSPLIT_FP32_SIZE, _MAX_UNPACKED_SIZE = 128, 48
_MIN_K_FOR_FP32_SPLIT = 64  # for a smaller K, storing C dominates the time
_MMA_ROWS, _WGMMA_ROWS = 16, 64
_FAST_FP64_CAPABILITIES = (80, 90, 100)  # other GPUs' tensor cores are no faster in FP64 than their FMA units

# The minimum K and the maximum M·N / K for which split-K saves more than its reduction launch costs.
_SPLIT_K_BOUNDS, _FP64_SPLIT_K_BOUNDS, _HOPPER_TF32_SPLIT_K_BOUNDS = (384, 64), (2048, 384), (2048, 16)
# For a long K, the FLOPs up to which SIMT is fastest: in FP64, and where other kernels pack an operand.
_MAX_SIMT_FP64_FLOPS, _MAX_UNPACKED_FLOPS = 2**22, 2**25
# Up to these multiply-adds per element of A and B, SIMT is also faster than packing or splitting large ones.
_MAX_UNPACKED_INTENSITY, _MAX_UNSPLIT_FP32_INTENSITY = 24, 56


def plan_gemm(layout: GemmLayout, gpu: Gpu) -> Plan[Binding]:
    """Returns the plan of the first rule in `RULES` that is applicable and does not defer."""
    plans = (rule.planner(layout, gpu) for rule in RULES if rule.is_applicable(layout, gpu))
    return next(plan for plan in plans if plan is not None)


def _plan_if_supported(
    planner: Callable[[GemmLayout, Gpu], Plan[Binding] | None], layout: GemmLayout, gpu: Gpu
) -> Plan[Binding] | None:
    try:
        return planner(layout, gpu)
    except Unsupported:
        return None


def _should_use_tiny_batch(layout: GemmLayout, gpu: Gpu) -> bool:
    return tiny_batch.supports_tiny_batch(layout, gpu) and not _should_use_tma(layout, gpu)


def _should_use_tma(layout: GemmLayout, gpu: Gpu) -> bool:
    """Whether A, B and C are aligned for TMA and large enough to fill wgmma's tiles."""
    matrices = (layout.a, layout.b, layout.c)
    is_aligned = all(matrix.is_aligned for matrix in matrices)
    return gpu.is_hopper and is_aligned and min(layout.m, layout.n, layout.k) >= _WGMMA_ROWS


def _should_use_simt(layout: GemmLayout, gpu: Gpu) -> bool:
    data_type, max_size = layout.precision.input, max(layout.m, layout.n, layout.k)
    flops = layout.flops_per_matrix * layout.batch
    if data_type.size <= 2:
        return False
    if data_type is DataType.FP64 and gpu.capability not in _FAST_FP64_CAPABILITIES:
        return True
    if layout.precision == SGEMM:
        is_small = max_size <= _MAX_UNSPLIT_FP32_SIZE or _FP32_SPLIT_LIMIT.is_satisfied_by(flops, layout.k)
        return is_small or layout.k < _MIN_K_FOR_FP32_SPLIT or not gpu.is_hopper
    if compute_packing(layout, k_major_only=False).copies:
        return max_size <= _MAX_UNPACKED_SIZE or _PACKING_LIMIT.is_satisfied_by(flops, layout.k)
    return max_size <= _MAX_UNPACKED_SIZE and max(layout.m, layout.n) <= _MMA_ROWS


def _should_use_wgmma(layout: GemmLayout, gpu: Gpu) -> bool:
    """wgmma has no FP64. It needs K-major TF32 operands, whereas mma.sync needs no transposed copy."""
    if not gpu.is_hopper:
        return False
    if layout.precision.is_tf32 and _TRANSPOSE_LIMIT.is_satisfied_by(layout.flops_per_matrix, layout.k):
        aligned, copies = compute_packing(layout, k_major_only=False)
        return bool(copies) or (aligned.a_is_k_major and aligned.b_is_k_major)
    return layout.precision.input is not DataType.FP64


def _has_long_k(layout: GemmLayout, min_k: int, max_outputs_per_k: int) -> bool:
    return layout.batch == 1 and layout.k >= min_k and layout.m * layout.n <= max_outputs_per_k * layout.k


def _can_use_wgmma(layout: GemmLayout, gpu: Gpu) -> bool:
    return gpu.is_hopper and layout.precision.input is not DataType.FP64


def _should_split_k(layout: GemmLayout, gpu: Gpu) -> bool:
    """Whether two-pass split-K may be fastest. The Hopper planner makes its own split-K decision."""
    if layout.precision.is_tf32 and _can_use_wgmma(layout, gpu):
        return _has_long_k(layout, *_HOPPER_TF32_SPLIT_K_BOUNDS)
    is_fp64 = layout.precision.input is DataType.FP64
    return _has_long_k(layout, *_SPLIT_K_BOUNDS) or (is_fp64 and _has_long_k(layout, *_FP64_SPLIT_K_BOUNDS))


def _should_use_split_k_simt(layout: GemmLayout, gpu: Gpu) -> bool:
    return _should_split_k(layout, gpu) and _is_simt_fastest_for_long_k(layout, gpu)


def _should_use_split_k_mma_sync(layout: GemmLayout, gpu: Gpu) -> bool:
    if not _should_split_k(layout, gpu) or _is_simt_fastest_for_long_k(layout, gpu):
        return False
    avoids_transpose = layout.precision.is_tf32 and (
        _compute_packed_fraction(layout, k_major_only=True)
        - _compute_packed_fraction(layout, k_major_only=False)
        >= 0.25
    )
    return avoids_transpose or not _can_use_wgmma(layout, gpu)


def _is_simt_fastest_for_long_k(layout: GemmLayout, gpu: Gpu) -> bool:
    data_type, flops = layout.precision.input, layout.flops_per_matrix
    intensity = layout.m * layout.n / (layout.m + layout.n)
    if data_type.size <= 2:
        return False
    if data_type is DataType.FP64 and (
        gpu.capability not in _FAST_FP64_CAPABILITIES or flops <= _MAX_SIMT_FP64_FLOPS
    ):
        return True
    if layout.precision == SGEMM:
        return (
            flops <= _FP32_SPLIT_LIMIT.flops or intensity <= _MAX_UNSPLIT_FP32_INTENSITY or not gpu.is_hopper
        )
    packed_fraction = _compute_packed_fraction(layout, k_major_only=False)
    return (packed_fraction > 0 and flops <= _MAX_UNPACKED_FLOPS) or (
        packed_fraction > 0.5 and intensity <= _MAX_UNPACKED_INTENSITY
    )


def _compute_packed_fraction(layout: GemmLayout, k_major_only: bool) -> float:
    """Returns the fraction of the elements of A and B that packing copies."""
    copies = compute_packing(layout, k_major_only).copies
    return (layout.m * ("a" in copies) + layout.n * ("b" in copies)) / (layout.m + layout.n)


def _is_always_applicable(layout: GemmLayout, gpu: Gpu) -> bool:
    return True


# In order of priority. The last rule supports every layout.
RULES = (
    Rule("empty_k", lambda layout, _: layout.k == 0, simt.plan_simt),
    Rule("tiny_batch", _should_use_tiny_batch, tiny_batch.plan_tiny_batch),
    Rule("gemv", lambda layout, _: gemv.supports_gemv(layout), gemv.plan_gemv),
    Rule(
        "transposed_gemv",
        lambda layout, _: gemv.supports_gemv(layout.transposed),
        partial(plan_transposed, gemv.plan_gemv),
    ),
    Rule("split_k_simt", _should_use_split_k_simt, split_k_config.plan_split_k_simt),
    Rule(
        "split_k_mma_sync",
        _should_use_split_k_mma_sync,
        partial(_plan_if_supported, split_k_config.plan_split_k_mma_sync),
    ),
    Rule("simt", _should_use_simt, simt.plan_simt),
    Rule("hopper", _should_use_wgmma, hopper.plan_hopper_gemm),
    Rule("mma_sync", _is_always_applicable, partial(_plan_if_supported, ladder.mma_sync)),
    Rule("wmma_shared", _is_always_applicable, partial(_plan_if_supported, ladder.plan_wmma_shared)),
    Rule("simt_fallback", _is_always_applicable, simt.plan_simt),
)
