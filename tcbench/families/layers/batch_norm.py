"""Batch normalisation in training mode."""

from dataclasses import dataclass
from math import prod, sqrt
from typing import Any, override

from tcbench.common.dtypes import Array, ArrayModule
from tcbench.core.problem import Operand, Role
from tcbench.families.layers.problem import ArrayMap, Dimensions, Layer, make_operand

MODES = ("per_activation", "spatial")  # in the order of cudnnBatchNormMode_t
RUNNING_STATISTICS = ("running_mean", "running_variance")
SAVED_STATISTICS = ("mean", "inverse_deviation")


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Layer):
    """y = scale · (x - mean) / √(variance + `epsilon`) + bias. See `Layer` for the sizes and errors.

    `mode` "per_activation" computes the statistics over N, and "spatial" over N·H·W. The forward pass also
    updates `running_mean` and the unbiased `running_variance`, with weight `average_factor` for the batch.
    The backward pass also computes `dscale` and `dbias`. With `saves`, the forward pass writes `mean` and
    `inverse_deviation`, and the backward pass reads them. With one sample per statistic, the unbiased
    variance is undefined and there are no running statistics.
    """

    mode: str = "spatial"
    saves: bool = True
    average_factor: float = 1.0
    epsilon: float = 1e-5

    family = "BATCHNORM"
    saved_tensors = ("x",)

    @override
    def _validate_options(self) -> None:
        self._require_choice("mode", MODES)
        self._require_number("average_factor", 0.0, 1.0)
        self._require_number("epsilon", 1e-5)
        if not self.is_forward:
            object.__setattr__(self, "average_factor", 1.0)

    @property
    @override
    def description(self) -> str:
        factor = {"factor": self.average_factor} if self.is_forward else {}
        return self._format_description(
            self.mode, "" if self.saves else "unsaved", epsilon=self.epsilon, **factor
        )

    @property
    def _statistics_shape(self) -> Dimensions:
        return (1, self.c, 1, 1) if self.mode == "spatial" else (1, self.c, self.h, self.w)

    @property
    def _sample_count(self) -> int:
        """The number of samples per statistic."""
        return prod(self.shape) // prod(self._statistics_shape)

    @property
    @override
    def _parameter_operands(self) -> dict[str, Operand]:
        roles: dict[str, Role] = {"scale": "input"}
        if self.is_forward:
            roles["bias"] = "input"
            roles |= dict.fromkeys(RUNNING_STATISTICS if self._sample_count > 1 else (), "updated")
        else:
            roles |= {"dscale": "output", "dbias": "output"}
        if self.saves:
            roles |= dict.fromkeys(SAVED_STATISTICS, "output" if self.is_forward else "input")
        return {name: make_operand(self._statistics_shape, role) for name, role in roles.items()}

    @override
    def generate_inputs(self, pattern: str, xp: ArrayModule, rng: Any) -> ArrayMap:
        def generate_normal() -> Array:
            return rng.standard_normal(self._statistics_shape, dtype=xp.float32)

        values = {name: generate_normal() for name in ("scale", "bias", "running_mean")}
        values |= {"running_variance": xp.abs(generate_normal()), **super().generate_inputs(pattern, xp, rng)}
        # Vary the mean and variance by channel; otherwise omitting the normalisation would nearly pass.
        values["x"] = values["x"] * (0.5 + xp.abs(generate_normal())) + generate_normal()
        if not self.is_forward:
            mean, _, inverse_deviation = self._compute_statistics(xp, values["x"].astype(xp.float64))
            values |= {"mean": mean, "inverse_deviation": inverse_deviation}
        return {name: array for name, array in values.items() if name in self.operands}

    def _sum_samples(self, values: Array) -> Array:
        if self.mode == "spatial":
            values = values.sum((2, 3), keepdims=True)
        return values.sum(0, keepdims=True)

    def _compute_statistics(self, xp: ArrayModule, x: Array) -> tuple[Array, Array, Array]:
        mean = self._sum_samples(x) / self._sample_count
        variance = self._sum_samples((x - mean) ** 2) / self._sample_count
        return mean, variance, 1.0 / xp.sqrt(variance + self.epsilon)

    @override
    def compute_forward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        mean, variance, inverse_deviation = self._compute_statistics(xp, inputs["x"])
        results = {"y": (inputs["x"] - mean) * inverse_deviation * inputs["scale"] + inputs["bias"]}
        if self._sample_count > 1:
            unbiased = variance * (self._sample_count / (self._sample_count - 1))
            for name, batch_statistic in zip(RUNNING_STATISTICS, (mean, unbiased), strict=True):
                results[name] = (1 - self.average_factor) * inputs[
                    name
                ] + self.average_factor * batch_statistic
        return results | ({"mean": mean, "inverse_deviation": inverse_deviation} if self.saves else {})

    @override
    def compute_backward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        mean, _, inverse_deviation = self._compute_statistics(xp, inputs["x"])
        dy, normalised = inputs["dy"], (inputs["x"] - mean) * inverse_deviation
        dscale, dbias = self._sum_samples(dy * normalised), self._sum_samples(dy)
        dx = (dy - (dbias + normalised * dscale) / self._sample_count) * (inputs["scale"] * inverse_deviation)
        return {"dx": dx, "dscale": dscale, "dbias": dbias}

    @override
    def _compute_error_bounds(self, xp: ArrayModule, inputs: ArrayMap, results: ArrayMap) -> ArrayMap:
        mean, variance, inverse_deviation = self._compute_statistics(xp, inputs["x"])
        roundoff_count = 16 + 2 * sqrt(self._sample_count)
        mean_square = variance + mean * mean
        # An implementation may compute the variance as E[x²] - E[x]², which suffers from cancellation.
        amplified_count = roundoff_count * (1.0 + mean_square * inverse_deviation**2)
        y_bound = (
            amplified_count * xp.abs(inputs["scale"]) * (1.0 + xp.abs(inputs["x"] - mean) * inverse_deviation)
        )
        if self.is_forward:
            return {
                "y": y_bound + 4 * xp.abs(inputs["bias"]),
                "mean": roundoff_count * xp.sqrt(mean_square),
                "inverse_deviation": amplified_count * inverse_deviation,
                "running_mean": roundoff_count
                * (xp.sqrt(mean_square) + abs(inputs.get("running_mean", 0.0))),
                "running_variance": roundoff_count * (2 * mean_square + inputs.get("running_variance", 0.0)),
            }
        dy_norm = xp.sqrt(self._sum_samples(inputs["dy"] ** 2))
        return {
            "dx": y_bound * inverse_deviation * (xp.abs(inputs["dy"]) + dy_norm / sqrt(self._sample_count)),
            "dscale": amplified_count * (dy_norm + xp.abs(results["dscale"])),
            "dbias": roundoff_count * (dy_norm + xp.abs(results["dbias"])),
        }
