"""Input patterns, float64 references and error bounds for sums and scans."""

import math
from typing import Any

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.core.problem import Expected, compute_norm_margin
from tcbench.core.ranges import compute_range_exponent
from tcbench.reductions.layout import Segments

_MAX_DEVIATIONS = 9  # bounds the magnitude of a random sum, in standard deviations
_CANCELLING_RANGE = 128  # differences of integers up to this are exact in bf16


def generate_inputs(segments: Segments, is_scan: bool, pattern: str, xp: ArrayModule, rng: Any) -> Array:
    if pattern == "normal":
        return rng.standard_normal(segments.element_count, dtype=xp.float32) * _compute_scale(
            segments, is_scan, deviation=1
        )
    if pattern == "cancelling":
        # Every prefix sum is the difference of two levels, so it is exact and exposes any dropped term.
        levels = xp.rint(rng.random(segments.element_count + 1, dtype=xp.float32) * _CANCELLING_RANGE)
        return levels[1:] - levels[:-1]
    # Integer multiples of a power of two, with the largest magnitude that keeps every partial sum exact in
    # FP32. A 16-bit accumulator would round or overflow.
    max_exact_magnitude = 2**DataType.FP32.significand_bits / (
        _MAX_DEVIATIONS * math.sqrt(segments.segment_length / 3)
    )
    max_integer = min(2**segments.data_type.significand_bits - 1, int(max_exact_magnitude))
    integers = xp.rint((2 * rng.random(segments.element_count, dtype=xp.float32) - 1) * max_integer)
    return integers * (_compute_scale(segments, is_scan, max_integer / math.sqrt(3)) if is_scan else 32)


def _compute_scale(segments: Segments, is_scan: bool, deviation: float) -> float:
    """Returns the power of two that keeps the prefix sums of values with `deviation` in fp16's range."""
    exponent = compute_range_exponent(DataType.FP16, deviation * math.sqrt(segments.segment_length))
    return 2.0**exponent if is_scan else 1


def compute_reference(x: Array, length: int, is_scan: bool, xp: ArrayModule) -> Array:
    """Uses one scan of the entire array, which is fast at any `length`. Float64 is precise enough for it."""
    prefix_sums = xp.cumsum(x)
    carries = xp.concatenate([xp.zeros(1), prefix_sums[length - 1 : -1 : length]])
    if not is_scan:
        return xp.concatenate([carries[1:], prefix_sums[-1:]]) - carries
    last_begin = (carries.size - 1) * length
    complete_segments = prefix_sums[:last_begin].reshape(carries.size - 1, length)
    complete_segments -= carries[:-1, None]
    prefix_sums[last_begin:] -= carries[-1]
    return prefix_sums


def compute_expected(segments: Segments, is_scan: bool, pattern: str, xp: ArrayModule, x: Array) -> Expected:
    values = compute_reference(x, segments.segment_length, is_scan, xp)
    if pattern == "cancelling" or (pattern == "integers" and not is_scan):
        return Expected(values, 0.0)
    out_type = segments.data_type if is_scan else DataType.FP32
    rounding_error = out_type.roundoff * xp.abs(values)
    if pattern == "integers":
        return Expected(values, rounding_error)

    # Sequential summation is the least accurate order: its error is √n roundoffs of a typical sum.
    typical_sum = _compute_scale(segments, is_scan, deviation=1) * math.sqrt(segments.segment_length)
    sum_error = DataType.FP32.roundoff * (8 + math.sqrt(segments.segment_length)) * typical_sum
    if is_scan:
        return Expected(values, rounding_error + (12 * sum_error + out_type.min_subnormal))
    return Expected(
        values, 12 * sum_error, compute_norm_margin(values.size) * sum_error * math.sqrt(values.size)
    )
