"""The input patterns, float64 reference and error bounds of a convolution. See docs/convolutions.md."""

import math
from collections.abc import Mapping
from typing import Any

from tcbench.common.dtypes import Array, ArrayModule
from tcbench.convolution.layout import ConvolutionGeometry
from tcbench.core.problem import Expected, compute_norm, compute_norm_margin
from tcbench.core.ranges import compute_range_exponent
from tcbench.families.convolution.array_convolution import convolve
from tcbench.families.gemm.reference import estimate_sum_error, get_product_error
from tcbench.gemm.precisions import BF16GEMM, HGEMM, SGEMM, TF32GEMM, Precision

EXACT_SUMS = "exact_sums"

# Each needs more significand bits than the next narrower format has: 12 bits for fp32, 11 for fp16 and tf32.
_WIDE_INTEGERS = {SGEMM: 2049, TF32GEMM: 1025, HGEMM: 1025, BF16GEMM: 129}
_MAX_WIDE_TERMS = 2**16  # puts 2^24, where FP32 stops being exact, at 32 standard deviations of a sum
_EXACT_SUMS_SCALE = 2.0**-8  # keeps those sums within fp16's range


def count_sum_terms(geometry: ConvolutionGeometry, direction: str) -> int:
    """Returns the maximum number of products in one output element."""
    if direction == "weight_gradient":
        return geometry.n * geometry.p * geometry.q
    channel_count = geometry.group_channels if direction == "forward" else geometry.group_filters
    return channel_count * geometry.r * geometry.s


def generate_inputs(
    precision: Precision,
    term_count: int,
    shapes: Mapping[str, tuple[int, ...]],
    pattern: str,
    xp: ArrayModule,
    rng: Any,
) -> dict[str, Array]:
    """`shapes` has the shape of each input, in the order of generation."""
    if pattern != EXACT_SUMS:
        normal = {name: rng.standard_normal(shape, dtype=xp.float32) for name, shape in shapes.items()}
        if (scale := _compute_input_scale(precision, term_count)) != 1:
            normal[next(iter(normal))] *= scale
        return normal
    uniform = {name: rng.random(shape, dtype=xp.float32) - 0.5 for name, shape in shapes.items()}
    values = {name: xp.sign(array) for name, array in uniform.items()}
    first_name = next(iter(values))
    is_wide = xp.abs(uniform[first_name]) < min(0.5, _MAX_WIDE_TERMS / term_count) / 2
    values[first_name] *= xp.where(
        is_wide, xp.float32(_WIDE_INTEGERS[precision] * _EXACT_SUMS_SCALE), xp.float32(_EXACT_SUMS_SCALE)
    )
    return values


def _compute_input_scale(precision: Precision, term_count: int) -> float:
    """Returns the factor on the first input that keeps sums of `term_count` terms in the output's range."""
    return 2.0 ** compute_range_exponent(precision.input, math.sqrt(term_count))


def compute_expected(
    geometry: ConvolutionGeometry,
    direction: str,
    precision: Precision,
    pattern: str,
    xp: ArrayModule,
    inputs: Mapping[str, Array],
) -> Expected:
    reference, output = convolve(geometry, xp, inputs, direction), precision.input
    bound = xp.abs(reference)
    if pattern == EXACT_SUMS:  # every partial sum is exact in FP32, so only the result is rounded
        bound *= output.roundoff
        return Expected(reference, bound, output.roundoff * compute_norm(reference))

    term_count = count_sum_terms(geometry, direction)
    relative_error = _estimate_relative_error(precision, term_count)
    scale = _compute_input_scale(precision, term_count)
    xp.maximum(bound, scale * math.sqrt(term_count), out=bound)  # a typical sum of products of normal values
    bound *= 12 * relative_error
    typical_norm = scale * math.sqrt(geometry.product_count)
    norm_bound = (
        relative_error * compute_norm_margin(reference.size) * max(compute_norm(reference), typical_norm)
    )
    return Expected(reference, bound, norm_bound)


def _estimate_relative_error(precision: Precision, term_count: int) -> float:
    """Returns the relative error of a GEMM with K = `term_count`."""
    rounding = 1.5 * precision.input.roundoff
    return rounding + get_product_error(precision) + estimate_sum_error(precision, term_count)
