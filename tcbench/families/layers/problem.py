"""The base class of all network layer problems."""

import math
from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, override

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.common.errors import UsageError
from tcbench.common.validation import MAX_SIZE, require_choice, require_integer
from tcbench.core.names import format_description
from tcbench.core.problem import Expected, Operand, Problem

type Dimensions = tuple[int, int, int, int]  # N, C, H, W
type ArrayMap = Mapping[str, Array]

make_operand = partial(Operand.contiguous, DataType.FP32)

DIRECTIONS = ("forward", "backward")
_CPU_COST_PER_ELEMENT = 2000  # BLAS FLOPs in the time of NumPy's several passes over one element


@dataclass(frozen=True)
class Layer(Problem):
    """An FP32 layer on N×C×H×W inputs.

    `direction` "forward" computes `y` from `x`, and "backward" computes `dx` from `dy`. A backward pass also
    receives the `x` and `y` of one forward pass where cuDNN requires them.

    Raises `UsageError` if a size or an option is invalid, or a tensor has more than 2³¹ − 1 elements.
    """

    n: int
    c: int
    h: int = 1
    w: int = 1
    _: KW_ONLY
    direction: str = "forward"

    baseline = "cudnn"
    saved_tensors: ClassVar[tuple[str, ...]] = ("x", "y")  # forward tensors that the backward pass receives

    def __post_init__(self) -> None:
        self._require_choice("direction", DIRECTIONS)
        for name in "nchw":
            require_integer(name, getattr(self, name))
        self._validate_options()
        if (size := max(map(math.prod, (self.shape, self.output_shape)))) > MAX_SIZE:
            raise UsageError(f"a layer's tensor may have at most {MAX_SIZE} elements, got {size}")

    def _validate_options(self) -> None:
        """Also resets options that have no effect, so that equivalent problems have the same name."""

    def _require_choice(self, name: str, choices: Collection[str]) -> None:
        require_choice(name, getattr(self, name), choices)

    def _require_number(self, name: str, minimum: float, maximum: float = 1e6) -> None:
        value = getattr(self, name)
        if not isinstance(value, int | float) or not minimum <= value <= maximum:
            raise UsageError(f"{name} must be a number from {minimum:g} to {maximum:g}, got {value!r}")
        object.__setattr__(self, name, value + 0.0)  # a float, and never -0.0

    @property
    def is_forward(self) -> bool:
        return self.direction == "forward"

    @property
    def input_name(self) -> str:
        return "x" if self.is_forward else "dy"

    @property
    def output_name(self) -> str:
        return "y" if self.is_forward else "dx"

    @property
    def shape(self) -> Dimensions:
        return self.n, self.c, self.h, self.w

    @property
    def output_shape(self) -> Dimensions:
        return self.shape

    @property
    @override
    def description(self) -> str:
        return self._format_description()

    def _format_description(self, *tags: str, **options: float) -> str:
        reals = {name: value for name, value in options.items() if isinstance(value, float)}
        integers = {name: int(value) for name, value in options.items() if name not in reals}
        sizes = dict(zip("NCHW", self.shape, strict=True))
        return format_description((self.direction, "fp32", "NCHW", *tags), reals, sizes | integers)

    @property
    @override
    def flops(self) -> int:
        """One per input element, by convention: all of these layers are memory-bound."""
        return math.prod(self.shape)

    @property
    @override
    def cpu_cost(self) -> float:
        return _CPU_COST_PER_ELEMENT * self.flops

    @cached_property
    @override
    def operands(self) -> Mapping[str, Operand]:
        shapes = {"x": self.shape, "y": self.output_shape}
        if self.is_forward:
            operands = {"x": make_operand(self.shape), "y": make_operand(self.output_shape, "output")}
        else:
            operands = {name: make_operand(shapes[name]) for name in self.saved_tensors}
            operands |= {"dy": make_operand(self.output_shape), "dx": make_operand(self.shape, "output")}
        return operands | self._parameter_operands

    @property
    def _parameter_operands(self) -> dict[str, Operand]:
        return {}

    @property
    def _redundant_tensors(self) -> tuple[str, ...]:
        """The saved tensors that a backward pass need not read, which `bytes` excludes."""
        return ("y",) if "x" in self.saved_tensors and "y" in self.saved_tensors else ()

    @property
    @override
    def bytes(self) -> int:
        redundant = () if self.is_forward else self._redundant_tensors
        return super().bytes - sum(self.operands[name].size for name in redundant) * DataType.FP32.size

    @property
    @override
    def input_patterns(self) -> tuple[str, ...]:
        return ()

    @override
    def generate_inputs(self, pattern: str, xp: ArrayModule, rng: Any) -> ArrayMap:
        values = {"x": self._apply_pattern(pattern, xp, rng.standard_normal(self.shape, dtype=xp.float32))}
        if not self.is_forward:
            values["dy"] = rng.standard_normal(self.output_shape, dtype=xp.float32)
            if "y" in self.saved_tensors:
                values |= self.compute_forward(xp, {"x": values["x"].astype(xp.float64)})
        return {name: array for name, array in values.items() if name in self.operands}

    def _apply_pattern(self, pattern: str, xp: ArrayModule, normal: Array) -> Array:
        """Transforms the standard normal values `normal` into the `x` of input pattern `pattern`."""
        return normal

    @override
    def compute_expected(self, pattern: str, xp: ArrayModule, inputs: ArrayMap) -> Mapping[str, Expected]:
        results = self.compute_outputs(xp, inputs)
        bounds = self._compute_error_bounds(xp, inputs, results)
        return {
            name: Expected(values, bounds[name] * DataType.FP32.roundoff if name in bounds else 0.0)
            for name, values in results.items()
        }

    def compute_outputs(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        """Computes every written operand in the dtype of `inputs`, which is float64 for a reference."""
        return (self.compute_forward if self.is_forward else self.compute_backward)(xp, inputs)

    @abstractmethod
    def compute_forward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap: ...

    @abstractmethod
    def compute_backward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap: ...

    def _compute_error_bounds(self, xp: ArrayModule, inputs: ArrayMap, results: ArrayMap) -> ArrayMap:
        """Returns elementwise error bounds in FP32 unit roundoffs. An omitted result must be exact."""
        return {}
