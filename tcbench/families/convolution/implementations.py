"""Registers the convolution implementations. CUDA libraries are imported only when a case is prepared."""

import numpy as np

from tcbench.convolution import dispatch
from tcbench.core.implementation import Arrays, Prepared, implements
from tcbench.families.convolution import pytorch
from tcbench.families.convolution.algorithms import ALGORITHMS
from tcbench.families.convolution.array_convolution import convolve
from tcbench.families.convolution.problem import FAMILY, Convolution
from tcbench.families.convolution.tolerances import (
    estimate_large_tile_error,
    estimate_partial_sum_error,
    estimate_transform_error,
    make_tolerance_adjuster,
)
from tcbench.families.planned import register_planner

_ADJUST_FOR_ANY_ALGORITHM = make_tolerance_adjuster(
    estimate_partial_sum_error, estimate_transform_error, estimate_large_tile_error
)


def _has_tcbench_kernel(problem: Convolution) -> bool:
    return problem.direction == "forward" and problem.layout == "NHWC" and problem.data_type.size == 2


register_planner("tcbench", dispatch.plan_convolution, FAMILY, applies=_has_tcbench_kernel)


# This tolerance makes the search reject the large Winograd tiles, which are less accurate than TF32.
@implements(
    FAMILY,
    name="cudnn_best",
    adjust_tolerance=make_tolerance_adjuster(estimate_partial_sum_error, estimate_transform_error),
)
def prepare_cudnn_best(problem: Convolution, arrays: Arrays) -> Prepared:
    from tcbench.families.convolution.cudnn import prepare_search_candidates

    return prepare_search_candidates(problem, arrays)


@implements(FAMILY, name="cudnn", adjust_tolerance=_ADJUST_FOR_ANY_ALGORITHM)
def prepare_cudnn(problem: Convolution, arrays: Arrays) -> Prepared:
    from tcbench.families.convolution.cudnn import prepare_heuristic_choice

    return prepare_heuristic_choice(problem, arrays)


def _register_algorithm(name: str) -> None:
    if "winograd" in name:
        adjust_tolerance = make_tolerance_adjuster(estimate_transform_error, estimate_large_tile_error)
    else:
        adjust_tolerance = make_tolerance_adjuster(
            estimate_transform_error if "fft" in name else estimate_partial_sum_error
        )

    @implements(
        FAMILY,
        name=name,
        applies=lambda problem: name in ALGORITHMS[problem.direction],
        adjust_tolerance=adjust_tolerance,
    )
    def prepare_algorithm(problem: Convolution, arrays: Arrays) -> Prepared:
        from tcbench.families.convolution.cudnn import prepare_named_algorithm

        return prepare_named_algorithm(problem, arrays, name)


for _name in dict.fromkeys(name for names in ALGORITHMS.values() for name in names):
    _register_algorithm(_name)

# PyTorch only cross-correlates.
implements(
    FAMILY,
    name="torch",
    applies=lambda problem: not problem.flipped,
    adjust_tolerance=_ADJUST_FOR_ANY_ALGORITHM,
)(pytorch.prepare_torch)


@implements(FAMILY, name="numpy", place="cpu")
def prepare_numpy(problem: Convolution, arrays: Arrays) -> Prepared:
    def call() -> None:
        input_names = (name for name in problem.operands if name != problem.output_name)
        inputs = {name: getattr(arrays, name).astype(np.float32, copy=False) for name in input_names}
        output = convolve(problem, np, inputs, problem.direction)
        np.copyto(getattr(arrays, problem.output_name), output, casting="unsafe")

    return Prepared({"unfolds the images, computes in FP32": call})
