"""The base class of pointwise operations and copies, with their memory layouts and error bounds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import mul
from typing import Any, override

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.core.implementation import Call
from tcbench.core.problem import Expected, Operand
from tcbench.families.tensor.problem import Function, OperationSpec, TensorProblem
from tcbench.families.tensor.references import compute_sum_roundoff

type Shapes = Sequence[tuple[int, ...]]

LAYOUTS = ("contiguous", "transposed", "strided", "broadcast", "in_place")
_LEFT_PADDING, _RIGHT_PADDING = 3, 5
_FUNCTION_ROUNDOFFS = 8  # CUDA and NumPy document up to 4 units in the last place
_IDENTITY_ERROR = 2.0**-48  # error of a reference that is computed from a mathematical identity
_SECOND_ORDER_MARGIN = 1.01


@dataclass(frozen=True)
class ElementwiseSpec(OperationSpec):
    """`reference` and `error_scale` take the array module and the inputs.

    The error bound is `rounding_count` unit roundoffs of `error_scale`, by default the result's magnitude.
    """

    reference: Function
    domains: tuple[str, ...]  # per input: normal, integer, unit, positive or nonzero
    rounding_count: int = 0
    error_scale: Function | None = None
    is_approximate: bool = False  # not correctly rounded
    sums_rows: bool = False
    is_fused: bool = False  # consists of several array operations, which CuPy fuses into one kernel
    output_type: DataType | None = None  # defaults to the input type
    flops_per_element: int = 1
    compute_shapes: Callable[[int, int], Shapes] | None = None  # input and output shapes, if they differ
    count_read_elements: Callable[[int, int], int] | None = None  # if only part of the input is read


@dataclass(frozen=True)
class Elementwise(TensorProblem[ElementwiseSpec]):
    """The inputs are `a`, `b` and `c`. The variant is the layout of `a`; "strided" pads all operands."""

    @cached_property
    @override
    def operands(self) -> Mapping[str, Operand]:
        spec = self.spec
        shapes = (
            spec.compute_shapes(*self.shape)
            if spec.compute_shapes
            else [self.shape] * (len(spec.domains) + 1)
        )
        operands = {
            name: Operand.contiguous(self.data_type, shape)
            for name, shape in zip("abc", shapes[:-1], strict=False)
        }
        operands["out"] = Operand.contiguous(spec.output_type or self.data_type, shapes[-1], "output")
        if self.variant == "transposed":
            operands["a"] = replace(operands["a"], strides=(1, self.rows))
        elif self.variant == "strided":
            strides = (_LEFT_PADDING + self.columns + _RIGHT_PADDING, 1)
            return {
                name: replace(operand, strides=strides, offset=_LEFT_PADDING)
                for name, operand in operands.items()
            }
        elif self.variant == "broadcast":
            operands["a"] = Operand.contiguous(self.data_type, (1, self.columns))
        elif self.variant == "in_place":
            operands["a"] = replace(operands["a"], role="updated")
            del operands["out"]
        return operands

    @property
    def _output_name(self) -> str:
        return "a" if self.variant == "in_place" else "out"

    @property
    @override
    def flops(self) -> int:
        return self.spec.flops_per_element * (self.spec.count_read_elements or mul)(*self.shape)

    @property
    @override
    def bytes(self) -> int:
        if self.spec.count_read_elements is None:
            return super().bytes
        return (self.spec.count_read_elements(*self.shape) + self.operands["out"].size) * self.data_type.size

    @override
    def bind_call(self, function: Function, library: Any, operands: Sequence[Array]) -> Call:
        if self.variant == "in_place":
            operands = [*operands, operands[0]]
        if self.spec.is_fused and hasattr(library, "fuse"):

            def run_steps(*arrays: Array) -> None:
                function(library, *arrays)

            return partial(library.fuse(kernel_name=f"fused_{self.operation}")(run_steps), *operands)
        return super().bind_call(function, library, operands)

    @override
    def generate_inputs(self, pattern: str, xp: ArrayModule, rng: Any) -> Mapping[str, Array]:
        return {
            name: self._generate_in_domain(domain, xp, rng, self.operands[name].shape)
            for name, domain in zip("abc", self.spec.domains, strict=False)
        }

    def _generate_in_domain(self, domain: str, xp: ArrayModule, rng: Any, shape: tuple[int, ...]) -> Array:
        if domain == "normal":
            return self.generate_normal(xp, rng, shape)
        signed = 2 * self.generate_uniform(xp, rng, shape) - 1
        if domain == "integer":  # few distinct values, so that comparisons include ties
            return xp.rint(4 * signed)
        if domain == "unit":
            return 0.99 * signed
        magnitude = 0.25 + 4 * xp.abs(signed)
        return magnitude if domain == "positive" else xp.copysign(magnitude, signed)

    @override
    def compute_expected(
        self, pattern: str, xp: ArrayModule, inputs: Mapping[str, Array]
    ) -> Mapping[str, Expected]:
        spec, output = self.spec, self.operands[self._output_name]
        values = xp.asarray(spec.reference(xp, *inputs.values()), xp.float64)
        if values.size < output.size:
            values = xp.broadcast_to(values, output.shape)
        if not spec.rounding_count or output.data_type.is_integer:
            return {self._output_name: Expected(values, 0.0)}
        relative_bound = (
            spec.rounding_count * (output.data_type.roundoff + DataType.FP64.roundoff) * _SECOND_ORDER_MARGIN
        )
        absolute_bound = spec.rounding_count * output.data_type.min_subnormal
        if spec.is_approximate:
            relative_bound += _FUNCTION_ROUNDOFFS * self.accumulator.roundoff + _IDENTITY_ERROR
            absolute_bound += _IDENTITY_ERROR
        if spec.sums_rows:
            relative_bound += compute_sum_roundoff(self.accumulator, self.columns)
        scale = spec.error_scale(xp, *inputs.values()) if spec.error_scale else xp.abs(values)
        return {self._output_name: Expected(values, relative_bound * scale + absolute_bound)}
