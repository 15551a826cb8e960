"""The base class of operations along one axis of a matrix, or along the flattened matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, override

from tcbench.common.dtypes import Array, ArrayModule
from tcbench.core.implementation import Call
from tcbench.families.tensor.problem import Function, OperationSpec, TensorProblem

AXIS_VARIANTS = ("innermost", "outer")
# The order matters: an operation's first variant is its default.
WHOLE_FIRST_VARIANTS, AXIS_FIRST_VARIANTS = ("whole", *AXIS_VARIANTS), (*AXIS_VARIANTS, "whole")


@dataclass(frozen=True)
class SlicedProblem[SpecT: OperationSpec](TensorProblem[SpecT]):
    """A slice is a row ("innermost"), a column ("outer"), or all elements as a vector ("whole").

    The functions of `spec` take the axis after the operands.
    """

    @property
    def axis(self) -> int:
        return int(self.variant == "innermost")

    @property
    @override
    def shape(self) -> tuple[int, ...]:
        return (self.element_count,) if self.variant == "whole" else super().shape

    @property
    def slice_length(self) -> int:
        return self.shape[self.axis]

    def get_resized_shape(self, length: int) -> tuple[int, ...]:
        """Returns `shape` with the slice length replaced by `length`."""
        return tuple(length if axis == self.axis else size for axis, size in enumerate(self.shape))

    def convert_to_rows(self, xp: ArrayModule, array: Array) -> Array:
        """Returns a matrix with one slice per row, the layout that references use."""
        return xp.ascontiguousarray(xp.atleast_2d(array.T if self.variant == "outer" else array))

    def convert_from_rows(self, rows: Array) -> Array:
        return rows.T if self.variant == "outer" else rows.reshape(self.get_resized_shape(rows.shape[1]))

    @override
    def bind_call(self, function: Function, library: Any, operands: Sequence[Array]) -> Call:
        return super().bind_call(function, library, [*operands, self.axis])

    def gather_elements(self, xp: ArrayModule, rows: Array, indices: Array) -> Array:
        """Returns the elements of `rows` at the output `indices`, or NaN for an out-of-range index."""
        indices = self.convert_to_rows(xp, indices)
        is_valid = (indices >= 0) & (indices < self.slice_length)
        starts = xp.arange(0.0, rows.size, self.slice_length)[:, None]
        positions = (starts + xp.where(is_valid, indices, 0.0)).astype(xp.int64)
        return xp.where(is_valid, rows.ravel()[positions], xp.nan)
