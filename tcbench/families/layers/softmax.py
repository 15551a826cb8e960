"""Softmax and log-softmax."""

from dataclasses import dataclass
from math import prod, sqrt
from typing import override

from tcbench.common.dtypes import Array, ArrayModule
from tcbench.families.layers.problem import ArrayMap, Layer

# In the order of cudnnSoftmaxAlgorithm_t and cudnnSoftmaxMode_t.
ALGORITHMS = ("fast", "accurate", "log")
MODES = ("instance", "channel")


@dataclass(frozen=True, kw_only=True)
class Softmax(Layer):
    """Softmax. See `Layer` for the sizes, `direction` and errors.

    `mode` "channel" normalises over C at each position, and "instance" over C·H·W. `algorithm` is "accurate",
    "fast" or "log". Only "fast" may overflow on large x.
    """

    algorithm: str = "accurate"
    mode: str = "channel"

    family = "SOFTMAX"
    baseline = "cudnn_best"
    saved_tensors = ("y",)

    @override
    def _validate_options(self) -> None:
        self._require_choice("algorithm", ALGORITHMS)
        self._require_choice("mode", MODES)

    @property
    @override
    def description(self) -> str:
        return self._format_description(self.algorithm, self.mode)

    @property
    @override
    def input_patterns(self) -> tuple[str, ...]:
        return ("large",) if self.is_forward and self.algorithm != "fast" else ()

    @override
    def _apply_pattern(self, pattern: str, xp: ArrayModule, normal: Array) -> Array:
        return normal + 100 if pattern == "large" else normal

    @property
    def _axes(self) -> tuple[int, ...]:
        return (1,) if self.mode == "channel" else (1, 2, 3)

    def _sum_over_axes(self, values: Array) -> Array:
        return values.sum(self._axes, keepdims=True)

    @override
    def compute_forward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        shifted = inputs["x"] - inputs["x"].max(self._axes, keepdims=True)
        exponentials = xp.exp(shifted)
        total = self._sum_over_axes(exponentials)
        return {"y": shifted - xp.log(total) if self.algorithm == "log" else exponentials / total}

    @override
    def compute_backward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        y, dy = inputs["y"], inputs["dy"]
        if self.algorithm == "log":
            return {"dx": dy - xp.exp(y) * self._sum_over_axes(dy)}
        return {"dx": y * (dy - self._sum_over_axes(y * dy))}

    @override
    def _compute_error_bounds(self, xp: ArrayModule, inputs: ArrayMap, results: ArrayMap) -> ArrayMap:
        roundoff_count = 32 + 2 * sqrt(prod(self.shape[axis] for axis in self._axes))
        if self.is_forward:
            # The absolute error of x becomes the relative error of exp(x).
            roundoff_count += 4 * float(xp.abs(inputs["x"]).max())
            return {"y": roundoff_count if self.algorithm == "log" else roundoff_count * results["y"]}
        y, dy = inputs["y"], xp.abs(inputs["dy"])
        terms = (
            dy + xp.exp(y) * self._sum_over_axes(dy)
            if self.algorithm == "log"
            else y * (dy + self._sum_over_axes(y * dy))
        )
        return {"dx": roundoff_count * terms}
