"""The input patterns, float64 reference and error bounds of a GEMM. See docs/method.md."""

import math
from collections.abc import Mapping
from typing import Any

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.common.errors import UsageError
from tcbench.core.problem import Expected, compute_norm, compute_norm_margin
from tcbench.core.ranges import compute_range_exponent, get_max_value
from tcbench.gemm.layout import GemmLayout
from tcbench.gemm.precisions import SGEMM, Precision

# Hopper's fp8 instructions keep about 14 bits of a sum. Promotion to FP32 limits the error to this value;
# without promotion it grows with K.
_FP8_SUM_ERROR = 2.0**-11
_INTEGER_DEVIATION = 32
_MAX_EXPONENT = 10  # of an operand's scale factor; keeps most fp16 values normal


def generate_inputs(
    layout: GemmLayout,
    alpha: float,
    beta: float,
    shapes: Mapping[str, tuple[int, ...]],
    pattern: str,
    xp: ArrayModule,
    rng: Any,
) -> dict[str, Array]:
    """`shapes` has the shape of each operand that is read, in the order of generation."""
    dtype = xp.float64 if layout.precision.input is DataType.FP64 else xp.float32
    values = {name: rng.standard_normal(shape, dtype=dtype) for name, shape in shapes.items()}
    scale_names = [name for name in values if name.startswith("scale")]
    for name in scale_names:
        values[name] = xp.full(1, 1, dtype) if pattern == "integers" else 0.5 + rng.random(1, dtype=dtype)
    if pattern == "integers":
        _make_small_integers(layout, _is_unscaled(alpha, beta), values, xp, rng)
    elif pattern == "permutation":
        _make_permutation(layout, values, xp, rng)
    elif layout.precision.input.is_integer:
        values = {
            name: xp.rint(_INTEGER_DEVIATION * normal).clip(-127, 127) for name, normal in values.items()
        }
    if not (pattern == "integers" and _is_unscaled(alpha, beta)):  # that pattern is sparsified instead
        product_exponent, c_exponent = compute_input_exponents(layout.precision, layout.k, alpha, beta)
        exponents = {
            "a": product_exponent // 2,
            "b": product_exponent - product_exponent // 2,
            "c": c_exponent,
        }
        for name, exponent in exponents.items():
            if exponent:
                values[name] *= 2.0**exponent
    return values


def compute_input_exponents(precision: Precision, k: int, alpha: float, beta: float) -> tuple[int, int]:
    """Returns the exponents of the factors on A·B and on C that keep the result in its type's range.

    Raises `UsageError` for an alpha or beta that no such factor can compensate.
    """
    input_deviation = _INTEGER_DEVIATION if precision.input.is_integer else 1
    # The alpha and beta terms each get half of the range.
    margin = 2 if beta else 1
    deviations = {
        "alpha": margin * abs(alpha) * math.sqrt(k) * input_deviation**2,
        "beta": margin * abs(beta) * input_deviation,
    }
    max_deviation = max(deviations.values())
    exponents = []
    for name, deviation in deviations.items():
        exponent = compute_range_exponent(precision.output, deviation)
        if exponent > 0 and deviation < max_deviation:
            exponent = 0  # the other term keeps the result from underflowing
        # 8-bit inputs have no spare range, and fp16 accumulators would overflow before alpha is applied.
        max_exponent = 0 if precision.input.size == 1 else _MAX_EXPONENT * (2 if name == "alpha" else 1)
        if exponent > 0 and name == "alpha" and precision.accumulator is DataType.FP16:
            max_exponent = 0
        scalar = alpha if name == "alpha" else beta
        if abs(exponent) > max_exponent or abs(scalar) > get_max_value(precision.accumulator):
            raise UsageError(
                f"{name} = {scalar:g} with K = {k} puts the result outside the range of "
                f"{precision.output}; pass a value closer to 1"
            )
        exponents.append(exponent)
    return exponents[0], exponents[1]


def _make_small_integers(
    layout: GemmLayout, is_unscaled: bool, values: dict[str, Array], xp: ArrayModule, rng: Any
) -> None:
    """Makes `values` ±1, sparse enough that every sum is exact in the output type, to detect a lost term."""
    precision = layout.precision
    for name in values:
        values[name] = xp.sign(values[name])
    a, b = values["a"], values["b"]
    max_exact_integer = 2 ** min(precision.accumulator.significand_bits, precision.output.significand_bits)
    density = (max_exact_integer / 8) ** 2 / layout.k  # puts the limit at eight standard deviations
    if density < 1:
        # Sparsifying the operand with more rows or columns leaves the most values of k in use.
        sparse_operand = a[..., 1:-1] if layout.m >= layout.n else b[..., 1:-1, :]
        sparse_operand *= rng.random(sparse_operand.shape, dtype=xp.float32) < density
    accumulates_in_fp32 = precision.accumulator is DataType.FP32 and precision.input is not DataType.FP8
    if accumulates_in_fp32 and is_unscaled and layout.k > 16:
        # +4096 and -4096, one instruction apart: a 16-bit accumulator loses the terms between them.
        a[..., 0] = a[..., 16] = b[..., 0, :] = 64
        b[..., 16, :] = -64


def _make_permutation(layout: GemmLayout, values: dict[str, Array], xp: ArrayModule, rng: Any) -> None:
    """Gives `values` full significands and one term per sum, to detect a narrower input type."""
    for name in ("a", "b"):
        normal = values[name]
        values[name] = xp.sign(normal) * (1 + rng.random(normal.shape, dtype=normal.dtype))
    chosen_k = (xp.arange(layout.n) * 7919 + layout.k - 1) % layout.k
    values["b"] *= xp.arange(layout.k)[:, None] == chosen_k


def _is_unscaled(alpha: float, beta: float) -> bool:
    """Integer inputs give exact results only if unscaled: alpha and beta may be applied to partial sums."""
    return alpha == 1 and not beta


def get_product_error(precision: Precision) -> float:
    """Returns the relative error of one product."""
    if precision.is_tf32:
        return 2.0**-9  # two inputs, each truncated to 11 bits
    if precision == SGEMM:
        return 2.0**-21  # FP32 accuracy, with a margin for products split into narrower terms
    return _FP8_SUM_ERROR if precision.input is DataType.FP8 else precision.accumulator.roundoff


def estimate_sum_error(precision: Precision, k: int) -> float:
    """Returns the error of summing `k` random terms, relative to a typical sum."""
    roundoff = precision.accumulator.roundoff
    if precision.accumulator is DataType.FP16:
        return roundoff * math.sqrt(k) / 2
    # Tensor cores truncate FP32 sums once per instruction, which adds a small bias that is linear in k.
    return roundoff * (math.sqrt(k) + (k / 16 if precision.accumulator is DataType.FP32 else 0))


def compute_expected(
    layout: GemmLayout, alpha: float, beta: float, pattern: str, xp: ArrayModule, inputs: Mapping[str, Array]
) -> Expected:
    precision, a, b = layout.precision, inputs["a"], inputs["b"]
    scaled_alpha = alpha * math.prod(float(inputs[name][0]) for name in inputs if name.startswith("scale"))
    reference = xp.matmul(a, b)
    if scaled_alpha != 1:
        reference *= scaled_alpha
    magnitude = xp.abs(reference)
    if beta:
        update = beta * inputs["c"]
        reference += update
        magnitude += xp.abs(update)
    if precision.output.is_integer or (pattern == "integers" and _is_unscaled(alpha, beta)):
        return Expected(reference, 0.0)

    # Half an ulp for rounding the result, and the same for rounding alpha, beta and the terms they scale.
    rounding = precision.output.roundoff * (4 if scaled_alpha != 1 or beta else 1)
    min_subnormal = precision.output.min_subnormal
    if pattern == "permutation":
        return Expected(reference, (rounding + get_product_error(precision)) * magnitude + min_subnormal)

    # Split-K may round partial sums to the output type, so each typical sum gets that roundoff too.
    relative_error = 1.5 * rounding + get_product_error(precision) + estimate_sum_error(precision, layout.k)
    row_norms = xp.sqrt((a * a).sum(axis=-1, keepdims=True)) * (abs(scaled_alpha) / math.sqrt(layout.k))
    column_norms = xp.sqrt((b * b).sum(axis=-2, keepdims=True))
    scale = xp.maximum(magnitude, row_norms * column_norms, out=magnitude)
    norm_bound = relative_error * compute_norm_margin(reference.size) * compute_norm(scale)
    norm_bound += min_subnormal * math.sqrt(reference.size)
    return Expected(reference, 12 * relative_error * scale + min_subnormal, norm_bound)
