"""Activation functions, and the bypass layer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, override

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.families.layers.problem import ArrayMap, Layer


class _ActivationFunction(NamedTuple):
    """`value` and `derivative` take the array module, x and the coefficient."""

    value: Callable[[ArrayModule, Array, float], Array]
    derivative: Callable[[ArrayModule, Array, float], Array]
    is_exact: bool = False


_FUNCTIONS = {  # in the order of cudnnActivationMode_t
    "sigmoid": _ActivationFunction(
        lambda xp, x, a: 0.5 + 0.5 * xp.tanh(0.5 * x), lambda xp, x, a: 0.25 - 0.25 * xp.tanh(0.5 * x) ** 2
    ),
    "relu": _ActivationFunction(lambda xp, x, a: xp.maximum(x, 0.0), lambda xp, x, a: x > 0.0, is_exact=True),
    "tanh": _ActivationFunction(lambda xp, x, a: xp.tanh(x), lambda xp, x, a: 1.0 - xp.tanh(x) ** 2),
    "clipped_relu": _ActivationFunction(
        lambda xp, x, a: xp.minimum(xp.maximum(x, 0.0), a), lambda xp, x, a: (x > 0.0) & (x < a), True
    ),
    "elu": _ActivationFunction(
        lambda xp, x, a: xp.where(x > 0.0, x, a * xp.expm1(xp.minimum(x, 0.0))),
        lambda xp, x, a: xp.where(x > 0.0, 1.0, a * xp.exp(xp.minimum(x, 0.0))),
    ),
    "identity": _ActivationFunction(lambda xp, x, a: x, lambda xp, x, a: 1.0, is_exact=True),
}
MODES = tuple(_FUNCTIONS)
_MODES_WITH_COEFFICIENT = ("clipped_relu", "elu")


@dataclass(frozen=True, kw_only=True)
class Activation(Layer):
    """An elementwise activation function. See `Layer` for the sizes, `direction` and errors.

    `mode` is "relu", "sigmoid", "tanh", "clipped_relu", "elu" or "identity". `coefficient` is the upper bound
    of "clipped_relu", or the scale of the negative branch of "elu".
    """

    mode: str = "relu"
    coefficient: float = 1.0

    family = "ACTIVATION"

    @override
    def _validate_options(self) -> None:
        self._require_choice("mode", MODES)
        self._require_number("coefficient", 0.0)
        if self.mode not in _MODES_WITH_COEFFICIENT:
            object.__setattr__(self, "coefficient", 1.0)

    @property
    @override
    def description(self) -> str:
        if self.mode in _MODES_WITH_COEFFICIENT:
            return self._format_description(self.mode, coefficient=self.coefficient)
        return self._format_description(self.mode)

    @property
    @override
    def _redundant_tensors(self) -> tuple[str, ...]:
        return ("x", "y") if self.mode == "identity" else ("y",)

    @property
    @override
    def input_patterns(self) -> tuple[str, ...]:
        return () if self.mode in ("relu", "identity") else ("wide",)

    @override
    def _apply_pattern(self, pattern: str, xp: ArrayModule, normal: Array) -> Array:
        # Large enough to exceed the clipping bound and to overflow an unguarded exponential.
        x = normal * (50 * max(1.0, self.coefficient)) if pattern == "wide" else normal
        if self.mode in _MODES_WITH_COEFFICIENT:  # libraries disagree at non-differentiable points
            x = xp.where((x == 0.0) | (x == self._fp32_coefficient), -1.0, x)
        return x

    @property
    def _fp32_coefficient(self) -> float:
        return float(DataType.FP32.dtype.type(self.coefficient))

    @override
    def compute_forward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        return {"y": _FUNCTIONS[self.mode].value(xp, inputs["x"], self._fp32_coefficient)}

    @override
    def compute_backward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        return {
            "dx": inputs["dy"] * _FUNCTIONS[self.mode].derivative(xp, inputs["x"], self._fp32_coefficient)
        }

    @override
    def _compute_error_bounds(self, xp: ArrayModule, inputs: ArrayMap, results: ArrayMap) -> ArrayMap:
        if _FUNCTIONS[self.mode].is_exact:
            return {}
        # These functions subtract from 1, so their error is absolute, not relative to the result.
        roundoff_count = 16 * max(1.0, self.coefficient)
        if self.is_forward:
            return {"y": 16 * xp.abs(results["y"]) + roundoff_count}
        return {"dx": roundoff_count * xp.abs(inputs["dy"])}


@dataclass(frozen=True, kw_only=True)
class Bypass(Layer):
    """Copies its input, in either direction. See `Layer` for the parameters and errors."""

    family = "BYPASS"
    baseline = "memcpy"
    saved_tensors = ()

    @override
    def compute_forward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        return {"y": inputs["x"]}

    @override
    def compute_backward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        return {"dx": inputs["dy"]}
