"""The ratio of two measurements, with its 95% confidence interval."""

import math
from statistics import fmean
from typing import NamedTuple

from tcbench.reporting.recorded_case import Statistic

ASSUMED_SPREAD = 0.03  # relative standard deviation of a measurement without repetitions

# With few noisy repetitions, the interval hides even a large change. `is_large_increase` then uses these.
_LARGE_RATIO = 1.5
_DECISIVE_RATIO = 2.0
_MIN_REPETITIONS = 3  # for their minimum or maximum to bound the median

_MEDIAN_VARIANCE_FACTOR = math.pi / 2  # relative to the variance of the mean
_NORMAL_QUANTILE = 1.96


class Ratio(NamedTuple):
    value: float
    low: float
    high: float


class _Uncertainty(NamedTuple):
    """`variance` is that of a median, divided by the squared median."""

    variance: float
    degrees_of_freedom: float


def estimate_ratio(
    numerator: Statistic, denominator: Statistic, noise: float, median_count: int = 1
) -> Ratio:
    """Uses Welch's interval, widened by the run-to-run `noise`, which repetitions cannot measure.

    Each statistic is derived from `median_count` medians, which are assumed to have equal variance.
    """
    from scipy.special import stdtrit  # slow to import

    uncertainties = (_estimate_uncertainty(numerator), _estimate_uncertainty(denominator))
    variance = sum(uncertainty.variance for uncertainty in uncertainties)
    weight = sum(uncertainty.variance**2 / uncertainty.degrees_of_freedom for uncertainty in uncertainties)
    quantile = float(stdtrit(variance**2 / weight, 0.975)) if weight else _NORMAL_QUANTILE
    width = 1 + math.hypot(quantile * math.sqrt(median_count * variance), noise)
    value = numerator.median / denominator.median
    return Ratio(value, value / width, value * width)


def is_large_increase(numerator: Statistic, denominator: Statistic, noise: float) -> bool:
    """Whether the ratio is too large to be noise, even if its confidence interval contains 1."""
    value = numerator.median / denominator.median
    if value < max(_LARGE_RATIO, 1 + noise):
        return False
    if value >= _DECISIVE_RATIO:
        return True
    # Require a significant difference between one statistic and the other's closest repetition.
    numerator_min = min(numerator.values, default=numerator.median - (numerator.stddev or 0.0))
    denominator_max = max(denominator.values, default=denominator.median + (denominator.stddev or 0.0))
    if (
        numerator.count >= _MIN_REPETITIONS
        and numerator_min > 0
        and estimate_ratio(Statistic(numerator_min), denominator, noise).low > 1
    ):
        return True
    return (
        denominator.count >= _MIN_REPETITIONS
        and estimate_ratio(numerator, Statistic(denominator_max), noise).low > 1
    )


def has_spread(statistic: Statistic) -> bool:
    return statistic.count > 1 and (bool(statistic.values) or statistic.stddev is not None)


def _estimate_uncertainty(statistic: Statistic) -> _Uncertainty:
    if not has_spread(statistic):
        return _Uncertainty(ASSUMED_SPREAD**2, math.inf)
    kept_count, variance = statistic.count, (statistic.stddev or 0.0) ** 2 / statistic.count
    if statistic.values:
        # Yuen's estimate, from the interquartile values, so that a few outliers do not hide a slowdown.
        values, trim_count = sorted(statistic.values), statistic.count // 4
        middle = values[trim_count : statistic.count - trim_count]
        winsorized = middle + [middle[0], middle[-1]] * trim_count
        kept_count, mean = len(middle), fmean(winsorized)
        variance = sum((value - mean) ** 2 for value in winsorized) / (kept_count * (kept_count - 1))
    return _Uncertainty(min(_MEDIAN_VARIANCE_FACTOR * variance / statistic.median**2, 1e6), kept_count - 1)
