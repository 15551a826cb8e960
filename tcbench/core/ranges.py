"""Keeps generated inputs' results inside the range of the output type."""

import math

from tcbench.common.dtypes import DataType

_DEVIATIONS = 9  # no random sum is this many standard deviations from zero
# FP64's limit leaves room to square an error.
_MAX_VALUES = {DataType.FP16: 65504.0, DataType.INT32: 2.0**31 - 1, DataType.FP64: 1e140}
_MIN_DEVIATIONS = {DataType.FP16: 2.0**-10, DataType.INT32: 0.0, DataType.FP64: 1e-140}
_FP32_MAX_VALUE, _FP32_MIN_DEVIATION = 2.0**127, 2.0**-100  # also of bf16


def get_max_value(data_type: DataType) -> float:
    return _MAX_VALUES.get(data_type, _FP32_MAX_VALUE)


def compute_range_exponent(output: DataType, deviation: float) -> int:
    """The power of two that brings results of this standard deviation clear of overflow and of subnormals.

    It is 0 where they are clear already.
    """
    max_deviation = get_max_value(output) / _DEVIATIONS
    min_deviation = _MIN_DEVIATIONS.get(output, _FP32_MIN_DEVIATION)
    if deviation > max_deviation:
        return math.floor(math.log2(max_deviation) - math.log2(min(deviation, 1e308)))
    if 0 < deviation < min_deviation:
        return math.ceil(math.log2(min_deviation) - math.log2(deviation))
    return 0
