"""The 2-D convolution and its two gradients."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from math import prod
from typing import Any, override

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.common.errors import UsageError
from tcbench.common.validation import require_choice, require_integer, require_pair
from tcbench.convolution.layout import ConvolutionGeometry, ConvolutionLayout, Pair
from tcbench.core.implementation import Arrays
from tcbench.core.names import expand_axis_pair, format_description
from tcbench.core.problem import ArithmeticLimit, Expected, Operand, Problem, SignFlip
from tcbench.families.convolution import reference
from tcbench.gemm.layout import Binding
from tcbench.gemm.precisions import BF16GEMM, HGEMM, SGEMM, TF32GEMM, Precision

FAMILY = "CONV"
# By direction: the operand names of the image, the filter and the result, and the name of the output.
_OPERANDS = {
    "forward": (("x", "w", "y"), "y"),
    "data_gradient": (("dx", "w", "dy"), "dx"),
    "weight_gradient": (("x", "dw", "dy"), "dw"),
}
DIRECTIONS = tuple(_OPERANDS)
PRECISIONS = {"fp16": HGEMM, "bf16": BF16GEMM, "tf32": TF32GEMM, "fp32": SGEMM}
LAYOUTS = ("NHWC", "NCHW")


def _count_covered_pixels(
    size: int, output_size: int, tap_count: int, padding: int, stride: int, dilation: int
) -> int:
    """Returns the number of input pixels along one axis that at least one tap reads."""
    # Taps with the same remainder modulo `stride` read overlapping ranges.
    count, counted_end = 0, dict[int, int]()
    for first in range(-padding, tap_count * dilation - padding, dilation):
        remainder, end = first % stride, min(first + output_size * stride, size)
        count += len(range(max(first, counted_end.get(remainder, remainder)), end, stride))
        counted_end[remainder] = max(first + output_size * stride, remainder)
    return count


@dataclass(frozen=True)
class Convolution(ConvolutionGeometry, Problem):
    """K filters of R×S taps over N images of C channels and H×W pixels, with FP32 accumulation.

    The `direction` "forward" computes `y` from `x` and `w`, "data_gradient" `dx` from `w` and `dy`, and
    "weight_gradient" `dw` from `x` and `dy`. In either `layout` the arrays are indexed N×C×H×W,
    K×C/groups×R×S and N×K×P×Q: "NHWC" only gives their second axis the stride 1. `padding`, `stride` and
    `dilation` are (height, width). `flipped` rotates the filter by 180 degrees, as in a true convolution;
    neural networks cross-correlate. `precision` is "fp16", "bf16", "tf32" or "fp32".

    Raises `UsageError` for an invalid field, or if the dilated filter is larger than the padded image.
    """

    direction: str = "forward"
    precision: str = "fp16"
    layout: str = "NHWC"

    baseline = "cudnn_best"

    def __post_init__(self) -> None:
        for name, choices in {"direction": DIRECTIONS, "precision": PRECISIONS, "layout": LAYOUTS}.items():
            require_choice(name, getattr(self, name), choices)
        for name in ("padding", "stride", "dilation"):
            require_pair(name, getattr(self, name))
        for name, size in self._sizes.items():
            require_integer(name, size)
        for name, (pair, minimum) in self._pairs.items():
            for axis, size in zip("hw", pair, strict=True):
                require_integer(f"{name}_{axis}", size, minimum)
        require_integer("groups", self.groups)
        if self.c % self.groups or self.k % self.groups:
            raise UsageError(f"{self.groups} groups do not divide both C = {self.c} and K = {self.k}")
        if min(self.p, self.q) < 1:
            raise UsageError(
                f"the dilated {self.r}x{self.s} filter is larger than the padded {self.h}x{self.w} image"
            )

    @property
    def _sizes(self) -> dict[str, int]:
        return {name: getattr(self, name.lower()) for name in "NCHWKRS"}

    @property
    def _pairs(self) -> dict[str, tuple[Pair, int]]:
        """Each pair with its minimum, which case names omit."""
        return {"pad": (self.padding, 0), "stride": (self.stride, 1), "dilation": (self.dilation, 1)}

    @property
    def max_term_count(self) -> int:
        return reference.count_sum_terms(self, self.direction)

    @property
    def arithmetic(self) -> Precision:
        """The GEMM precision with the same input and accumulator types."""
        return PRECISIONS[self.precision]

    @property
    def data_type(self) -> DataType:
        return self.arithmetic.input

    @property
    @override
    def family(self) -> str:
        return FAMILY

    @property
    @override
    def description(self) -> str:
        tags = self.direction, self.precision, self.layout, "flipped" if self.flipped else ""
        arguments = self._sizes
        for name, (pair, minimum) in self._pairs.items():
            arguments |= expand_axis_pair(name, pair, default=minimum)
        return format_description(tags, {}, arguments | ({"groups": self.groups} if self.groups > 1 else {}))

    @property
    @override
    def flops(self) -> int:
        return 2 * self.product_count

    @property
    @override
    def bytes(self) -> int:
        """Excludes the pixels of x that no window covers, as with a strided 1×1 filter."""
        if self.direction == "data_gradient":
            return super().bytes
        uncovered_pixels = self.h * self.w - self._covered_pixel_count
        return super().bytes - self.n * self.c * uncovered_pixels * self.data_type.size

    @property
    def _covered_pixel_count(self) -> int:
        axes = (self.h, self.w), (self.p, self.q), (self.r, self.s), self.padding, self.stride, self.dilation
        return prod(map(_count_covered_pixels, *axes))

    @property
    @override
    def scratch_elements(self) -> int:
        """The images' padding, and the unfolded windows of one row of y."""
        padding_pixels = (self.h + 2 * self.padding[0]) * (self.w + 2 * self.padding[1]) - self.h * self.w
        return self.c * (self.n * padding_pixels + self.r * self.s * self.q)

    @property
    @override
    def arithmetic_peak(self) -> tuple[str, int]:
        # As for SGEMM, three fp16 products are the fastest known method with FP32 accuracy.
        return ("fp16", 3) if self.precision == "fp32" else (self.precision, 1)

    @property
    @override
    def arithmetic_limit(self) -> ArithmeticLimit:
        """Winograd and FFTs need fewer products, but at least one per pixel, channel and filter."""
        operations = 2 * self.n * self.k * self.group_channels * self._covered_pixel_count
        return ArithmeticLimit(operations, self.arithmetic.peak_type_names)

    @cached_property
    def kernel_layout(self) -> ConvolutionLayout:
        geometry = {field.name: getattr(self, field.name) for field in fields(ConvolutionGeometry)}
        return ConvolutionLayout(**geometry, arithmetic=self.arithmetic)

    def bind(self, arrays: Arrays) -> Binding:
        """Returns the device addresses of a forward convolution's operands."""
        return Binding(arrays.x.data.ptr, arrays.w.data.ptr, arrays.y.data.ptr)

    @property
    def output_name(self) -> str:
        return _OPERANDS[self.direction][1]

    @cached_property
    @override
    def operands(self) -> Mapping[str, Operand]:
        """Always in the order image, filter, result, or their gradients."""
        shapes = (
            (self.n, self.c, self.h, self.w),
            (self.k, self.group_channels, self.r, self.s),
            (self.n, self.k, self.p, self.q),
        )
        return {
            name: Operand(
                self.data_type, shape, self._compute_strides(shape), "output" if is_output else "input"
            )
            for name, shape in zip(_OPERANDS[self.direction][0], shapes, strict=True)
            for is_output in [name == self.output_name]
        }

    def _compute_strides(self, shape: tuple[int, int, int, int]) -> tuple[int, ...]:
        _, channels, height, width = shape
        inner = (1, width * channels, channels) if self.layout == "NHWC" else (height * width, width, 1)
        return (prod(shape[1:]), *inner)

    @property
    @override
    def input_patterns(self) -> tuple[str, ...]:
        return (reference.EXACT_SUMS,)

    @property
    @override
    def sign_flips(self) -> Mapping[str, tuple[SignFlip, ...]]:
        images, channels, filters = SignFlip("n", 0), self.group_channels, self.group_filters
        flips = (
            (images, SignFlip("group", 1, group_size=channels), SignFlip("c", 1, period=channels)),
            (SignFlip("k", 0), SignFlip("c", 1)),
            (images, SignFlip("group", 1, group_size=filters), SignFlip("k", 1)),
        )
        return dict(zip(self.operands, flips, strict=True))

    @override
    def generate_inputs(self, pattern: str, xp: ArrayModule, rng: Any) -> Mapping[str, Array]:
        shapes = {name: operand.shape for name, operand in self.operands.items() if operand.role == "input"}
        return reference.generate_inputs(self.arithmetic, self.max_term_count, shapes, pattern, xp, rng)

    @override
    def compute_expected(
        self, pattern: str, xp: ArrayModule, inputs: Mapping[str, Array]
    ) -> Mapping[str, Expected]:
        expected = reference.compute_expected(self, self.direction, self.arithmetic, pattern, xp, inputs)
        return {self.output_name: expected}
