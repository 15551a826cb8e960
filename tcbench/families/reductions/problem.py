"""The problems of the REDUCTION and PREFIXSUM families."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, override

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.common.errors import UsageError
from tcbench.common.sizes import VECTOR_BYTES
from tcbench.core.implementation import Arrays
from tcbench.core.problem import Expected, Operand, Problem, SignFlip
from tcbench.families.reductions import reference
from tcbench.reductions.layout import INPUT_TYPES, Addresses, Segments

FAMILIES = ("REDUCTION", "PREFIXSUM")


@dataclass(frozen=True)
class SegmentedProblem(Problem):
    """The array `x` has `elements` values of `precision`, "fp16" or "bf16", and the results go to `out`.

    Each `segment` values are one segment, and the last may be shorter; 0 means the whole array. `offset`
    starts both arrays that many elements past an aligned address. Sums are accumulated in FP32.
    """

    elements: int
    segment: int = 0
    precision: str = "fp16"
    offset: int = 0

    baseline = "cub_best"
    is_scan: ClassVar[bool]

    def __post_init__(self) -> None:
        for name, minimum in {"elements": 1, "segment": 0, "offset": 0}.items():
            value = getattr(self, name)
            if not isinstance(value, int) or value < minimum:
                raise UsageError(f"{name} must be an integer of at least {minimum}, got {value!r}")
        if self.precision not in INPUT_TYPES:
            raise UsageError(f"precision must be {' or '.join(INPUT_TYPES)}, got {self.precision!r}")
        if not 0 < self.segment <= self.elements:
            object.__setattr__(self, "segment", self.elements)  # equivalent problems get the same name

    @property
    @override
    def family(self) -> str:
        return FAMILIES[self.is_scan]

    @property
    @override
    def description(self) -> str:
        offset = f"/offset:{self.offset}" if self.offset else ""
        return f"{self.precision}/elements:{self.elements}/segment:{self.segment}{offset}"

    @property
    @override
    def flops(self) -> int:
        return self.elements

    @property
    @override
    def arithmetic_peak(self) -> tuple[str, int]:
        return self.precision, 2  # an addition is a multiply-add by one

    @cached_property
    def segments(self) -> Segments:
        data_type = INPUT_TYPES[self.precision]
        misalignment = self.offset % (VECTOR_BYTES // data_type.size)
        return Segments(data_type, self.elements, self.segment, misalignment, misalignment * self.is_scan)

    @property
    def kernel_layout(self) -> Segments:
        return self.segments

    def bind(self, arrays: Arrays) -> Addresses:
        return Addresses(arrays.x.data.ptr, arrays.out.data.ptr)

    @cached_property
    @override
    def operands(self) -> Mapping[str, Operand]:
        data_type, segment_count = self.segments.data_type, self.segments.segment_count
        out_type, out_size = (data_type, self.elements) if self.is_scan else (DataType.FP32, segment_count)
        return {
            "x": Operand(data_type, (self.elements,), (1,), "input", self.offset),
            "out": Operand(out_type, (out_size,), (1,), "output", self.offset),
        }

    @property
    @override
    def input_patterns(self) -> tuple[str, ...]:
        return ("integers", "cancelling") if self.is_scan else ("integers",)

    @property
    @override
    def sign_flips(self) -> Mapping[str, tuple[SignFlip, ...]]:
        segment_flips = (SignFlip("segment", 0, self.segment),)
        return {"x": segment_flips, "out": segment_flips if self.is_scan else (SignFlip("segment", 0),)}

    @override
    def generate_inputs(self, pattern: str, xp: ArrayModule, rng: Any) -> Mapping[str, Array]:
        return {"x": reference.generate_inputs(self.segments, self.is_scan, pattern, xp, rng)}

    @override
    def compute_expected(
        self, pattern: str, xp: ArrayModule, inputs: Mapping[str, Array]
    ) -> Mapping[str, Expected]:
        return {"out": reference.compute_expected(self.segments, self.is_scan, pattern, xp, inputs["x"])}


@dataclass(frozen=True)
class Reduction(SegmentedProblem):
    """The sum of each segment, in FP32.

    `elements`, `segment`, `precision` and `offset` are as in the base class. Raises `UsageError` for an
    invalid value.
    """

    is_scan = False


@dataclass(frozen=True)
class PrefixSum(SegmentedProblem):
    """The inclusive prefix sums of each segment, rounded to the input's type.

    `elements`, `segment`, `precision` and `offset` are as in the base class. Raises `UsageError` for an
    invalid value.
    """

    is_scan = True
