"""Extra tolerances for cuDNN's less accurate algorithms, relative to the reference's norm."""

import math
from collections.abc import Callable

from tcbench.common.dtypes import DataType
from tcbench.core.implementation import ToleranceAdjuster
from tcbench.core.problem import Expected, compute_norm
from tcbench.families.convolution.problem import Convolution

type ErrorEstimator = Callable[[Convolution], float]

_MIN_WEIGHT_GRADIENT_SPLITS = 64  # some kernels use one split per image
_LARGE_TILE_ERROR_FACTOR = 512


def estimate_partial_sum_error(problem: Convolution) -> float:
    """A gradient's partial sums, each accumulated in FP32, may be added in the output type."""
    split_counts = {
        "forward": 0,
        "data_gradient": problem.r * problem.s,
        "weight_gradient": max(problem.n, _MIN_WEIGHT_GRADIENT_SPLITS),
    }
    return problem.data_type.roundoff * math.sqrt(split_counts[problem.direction]) / 2


def estimate_transform_error(problem: Convolution) -> float:
    """For FFTs, and Winograd tiles for 3×3 filters, in FP32. The error of TF32 is far larger."""
    return 2.0**-16 + 2 * DataType.FP32.roundoff * math.sqrt(problem.max_term_count)


def estimate_large_tile_error(problem: Convolution) -> float:
    """The 13×13 Winograd tiles for 5×5 filters are ill-conditioned."""
    has_large_tiles = (problem.r, problem.s, *problem.stride, *problem.dilation) == (5, 5, 1, 1, 1, 1)
    return _LARGE_TILE_ERROR_FACTOR * estimate_transform_error(problem) if has_large_tiles else 0.0


def make_tolerance_adjuster(*estimators: ErrorEstimator) -> ToleranceAdjuster:
    def adjust_tolerance(problem: Convolution, pattern: str, expected: Expected) -> Expected:
        extra_norm_bound = sum(estimate(problem) for estimate in estimators) * compute_norm(expected.values)
        # These errors affect every element, regardless of its magnitude.
        extra_element_bound = 12 * extra_norm_bound / math.sqrt(expected.values.size)
        return Expected(
            expected.values,
            expected.element_bound + extra_element_bound,
            expected.norm_bound + extra_norm_bound,
        )

    return adjust_tolerance
