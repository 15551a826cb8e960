"""The COPY, CAT and TRANSFER families: copies within the device, and between device and host."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, override

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.core.problem import Expected, Operand
from tcbench.families.tensor.elementwise import LAYOUTS, Elementwise, ElementwiseSpec
from tcbench.families.tensor.problem import NUMERIC_DTYPES, OperationSpec
from tcbench.families.tensor.slices import SlicedProblem

_COPY = ElementwiseSpec(
    lambda xp, a, out: xp.copyto(out, a),
    lambda torch, a, out: out.copy_(a),
    LAYOUTS[:-1],
    NUMERIC_DTYPES,
    reference=lambda xp, a: a,
    domains=("normal",),
    flops_per_element=0,
)
_COPY_SPECS = {
    "copy": _COPY,
    "to_fp16": replace(_COPY, dtypes=("fp32",), output_type=DataType.FP16, rounding_count=1),
    "to_fp32": replace(_COPY, dtypes=("fp16",), output_type=DataType.FP32),
}


@dataclass(frozen=True)
class Copy(Elementwise):
    FAMILY, TABLE = "COPY", _COPY_SPECS


_HOST_MEMORY_TYPES = ("pinned", "pageable")
_TRANSFER_SPECS = {
    "to_device": replace(_COPY, array_function=lambda xp, a, out: out.set(a), variants=_HOST_MEMORY_TYPES),
    "to_host": replace(_COPY, array_function=lambda xp, a, out: a.get(out=out), variants=_HOST_MEMORY_TYPES),
}


@dataclass(frozen=True)
class Transfer(Elementwise):
    """One of `a` and `out` is a NumPy array, in pinned or pageable host memory as `variant` selects."""

    FAMILY, TABLE = "TRANSFER", _TRANSFER_SPECS

    @cached_property
    @override
    def operands(self) -> Mapping[str, Operand]:
        operands = dict(super().operands)
        host_operand = "a" if self.operation == "to_device" else "out"
        memory: Any = self.variant
        return operands | {host_operand: replace(operands[host_operand], host_memory=memory)}

    @property
    @override
    def bytes(self) -> int:
        """The bytes transferred, so that the rate is comparable with the interconnect's bandwidth."""
        return self.element_count * self.data_type.size


_CAT_SPECS = {
    "cat": OperationSpec(
        lambda xp, a, b, out, axis: xp.concatenate((a, b), axis, out=out),
        lambda torch, a, b, out, axis: torch.cat((a, b), axis, out=out),
        ("outer", "innermost"),
        NUMERIC_DTYPES,
    )
}


@dataclass(frozen=True)
class Cat(SlicedProblem[OperationSpec]):
    """Concatenates `a` and `b`, which both have the problem's shape."""

    FAMILY, TABLE = "CAT", _CAT_SPECS

    @cached_property
    @override
    def operands(self) -> Mapping[str, Operand]:
        input_operand = Operand.contiguous(self.data_type, self.shape)
        joined = self.get_resized_shape(2 * self.slice_length)
        return {
            "a": input_operand,
            "b": input_operand,
            "out": Operand.contiguous(self.data_type, joined, "output"),
        }

    @override
    def generate_inputs(self, pattern: str, xp: ArrayModule, rng: Any) -> Mapping[str, Array]:
        return {name: self.generate_normal(xp, rng, self.shape) for name in "ab"}

    @override
    def compute_expected(
        self, pattern: str, xp: ArrayModule, inputs: Mapping[str, Array]
    ) -> Mapping[str, Expected]:
        joined = xp.empty(self.operands["out"].shape)
        joined[: self.rows, : self.columns] = inputs["a"]
        joined[-self.rows :, -self.columns :] = inputs["b"]
        return {"out": Expected(joined, 0.0)}
