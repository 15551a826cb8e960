"""Local response normalisation across channels."""

from dataclasses import dataclass
from math import sqrt
from typing import override

from tcbench.common.dtypes import Array, ArrayModule
from tcbench.common.validation import require_integer
from tcbench.families.layers.problem import ArrayMap, Layer
from tcbench.families.layers.windows import SlidingWindows


@dataclass(frozen=True, kw_only=True)
class Lrn(Layer):
    """y = x / (`k` + `alpha` / `size` · Σ x²)^`beta`. See `Layer` for the sizes, `direction` and errors.

    The sum spans `size` channels. If `size` is even, the extra channel is on the side of higher indices.
    """

    size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 2.0

    family = "LRN"

    @override
    def _validate_options(self) -> None:
        """cuDNN limits `size` and the minimum `beta` and `k`. The other limits keep results in FP32 range."""
        require_integer("size", self.size, 1, 16)
        self._require_number("alpha", 0.0)
        self._require_number("beta", 0.01, 4.0)
        self._require_number("k", 1e-5)

    @property
    @override
    def description(self) -> str:
        return self._format_description(alpha=self.alpha, beta=self.beta, k=self.k, size=self.size)

    @property
    @override
    def input_patterns(self) -> tuple[str, ...]:
        return ("strong",) if self.alpha >= 1e-12 else ()

    @override
    def _apply_pattern(self, pattern: str, xp: ArrayModule, normal: Array) -> Array:
        # With the default alpha and standard normal x, adjacent channels affect only the last digits of y.
        return normal * sqrt(self.k / self.alpha) if pattern == "strong" else normal

    @property
    def _windows(self) -> SlidingWindows:
        return SlidingWindows(1, self.c, self.c, self.size, (self.size - 1) // 2)

    def _compute_base(self, xp: ArrayModule, x: Array) -> Array:
        return self.k + self.alpha / self.size * self._windows.compute_sums(xp, x * x)

    @override
    def compute_forward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        return {"y": inputs["x"] * self._compute_base(xp, inputs["x"]) ** -self.beta}

    @override
    def compute_backward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        x = inputs["x"]
        base = self._compute_base(xp, x)
        direct_term = inputs["dy"] * base**-self.beta
        window_term = self._windows.compute_sum_gradient(xp, direct_term * x / base)
        return {"dx": direct_term - 2 * self.alpha * self.beta / self.size * x * window_term}

    @override
    def _compute_error_bounds(self, xp: ArrayModule, inputs: ArrayMap, results: ArrayMap) -> ArrayMap:
        x = inputs["x"]
        base = self._compute_base(xp, x)
        # A running sum over channels retains the rounding errors of the largest terms that it has included.
        accumulated_error = (4 + sqrt(self.c)) * (self.k + self.alpha * float((x * x).max())) / base
        # The logarithmic term is the error of the power.
        roundoff_count = (1 + self.beta) * (accumulated_error + 16 + 2 * xp.abs(xp.log(base)))
        if self.is_forward:
            return {"y": roundoff_count * xp.abs(results["y"])}
        direct_term = roundoff_count * xp.abs(inputs["dy"]) * base**-self.beta
        window_term = (direct_term * xp.abs(x) / base).max(1, keepdims=True)  # also a running sum
        return {"dx": direct_term + 2 * self.alpha * self.beta * xp.abs(x) * window_term}
