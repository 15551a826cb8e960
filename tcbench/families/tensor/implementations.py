"""Registers the implementations of tensor operations. CuPy and PyTorch are imported lazily."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tcbench.common.dtypes import Array
from tcbench.core.implementation import Arrays, Call, implements
from tcbench.families.tensor.operations import PROBLEM_CLASSES
from tcbench.families.tensor.problem import Function, TensorProblem
from tcbench.vendor.pytorch import import_torch, view_as_tensor

FAMILIES = tuple(problem_class.FAMILY for problem_class in PROBLEM_CLASSES)


def _bind_call(
    problem: TensorProblem[Any],
    arrays: Arrays,
    library: Any,
    function: Function,
    convert_array: Callable[[Array], Array] = lambda array: array,
) -> Call:
    return problem.bind_call(
        function, library, [convert_array(getattr(arrays, name)) for name in problem.operands]
    )


@implements(*FAMILIES, name="cupy")
def prepare_cupy(problem: TensorProblem[Any], arrays: Arrays) -> Call:
    import cupy

    return _bind_call(problem, arrays, cupy, problem.spec.array_function)


@implements(*FAMILIES, name="torch")
def prepare_torch(problem: TensorProblem[Any], arrays: Arrays) -> Call:
    return _bind_call(problem, arrays, import_torch(), problem.spec.torch_function, view_as_tensor)


@implements(*FAMILIES, name="numpy", place="cpu", applies=lambda problem: not problem.has_host_operands)
def prepare_numpy(problem: TensorProblem[Any], arrays: Arrays) -> Call:
    return _bind_call(problem, arrays, np, problem.spec.array_function)
