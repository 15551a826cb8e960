"""Creates tensor problems by operation name."""

from typing import Any

from tcbench.common.errors import UsageError
from tcbench.families.tensor.copies import Cat, Copy, Transfer
from tcbench.families.tensor.indexing import Index, Mask
from tcbench.families.tensor.pointwise import Pointwise
from tcbench.families.tensor.problem import TensorProblem
from tcbench.families.tensor.random_numbers import Random
from tcbench.families.tensor.reductions import Reduce, Scan
from tcbench.families.tensor.sorting import Sort

PROBLEM_CLASSES: tuple[type[TensorProblem[Any]], ...] = (
    Copy,
    Transfer,
    Cat,
    Pointwise,
    Reduce,
    Scan,
    Sort,
    Index,
    Mask,
    Random,
)
PROBLEM_CLASS_BY_OPERATION = {
    operation: problem_class for problem_class in PROBLEM_CLASSES for operation in problem_class.TABLE
}


def tensor_problem(
    operation: str, rows: int, columns: int, dtype: str = "", variant: str = "", k: int = 0
) -> TensorProblem[Any]:
    """Returns the problem of `operation`, such as "cadd" or "sum", on a `rows` × `columns` matrix.

    `dtype` is the input type, such as "fp16". `variant` is the layout, axis or access pattern. For both, ""
    selects the operation's default. `k` is the element count that "topk" selects per slice, and otherwise 0.

    Raises `UsageError` if `operation` is unknown, or does not support the sizes, `dtype`, `variant` or `k`.
    """
    if operation not in PROBLEM_CLASS_BY_OPERATION:
        raise UsageError(
            f"unknown tensor operation {operation!r}; expected one of {', '.join(PROBLEM_CLASS_BY_OPERATION)}"
        )
    if PROBLEM_CLASS_BY_OPERATION[operation] is Sort:
        return Sort(operation, rows, columns, dtype, variant, k)
    if k:
        raise UsageError(f"{operation}: k must be 0, got {k!r}; only topk supports k")
    return PROBLEM_CLASS_BY_OPERATION[operation](operation, rows, columns, dtype, variant)
