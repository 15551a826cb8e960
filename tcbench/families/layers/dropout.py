"""Dropout. The implementation chooses the mask, so verification checks its statistical properties."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod, sqrt
from typing import override

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.common.validation import require_integer
from tcbench.core.problem import Expected
from tcbench.families.layers.problem import ArrayMap, Layer


@dataclass(frozen=True, kw_only=True)
class Dropout(Layer):
    """Sets each element to 0 with `probability`, and divides the others by 1 - `probability`.

    `seed` seeds the mask. The backward pass applies the mask of a forward pass that the implementation runs
    untimed. See `Layer` for the sizes, `direction` and errors.
    """

    probability: float = 0.5
    seed: int = 0

    family = "DROPOUT"
    saved_tensors = ()

    @override
    def _validate_options(self) -> None:
        self._require_number("probability", 0.0, 0.999)
        require_integer("seed", self.seed, 0, 2**64 - 1)

    @property
    @override
    def description(self) -> str:
        return self._format_description(
            probability=self.probability, **({"seed": self.seed} if self.seed else {})
        )

    @override
    def compute_forward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        """Scales without dropping any element, as does `compute_backward`."""
        return {"y": inputs["x"] / (1 - self.probability)}

    @override
    def compute_backward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        return {"dx": inputs["dy"] / (1 - self.probability)}

    @override
    def compute_expected(self, pattern: str, xp: ArrayModule, inputs: ArrayMap) -> Mapping[str, Expected]:
        ((name, scaled),) = self.compute_outputs(xp, inputs).items()
        size, probability = prod(self.shape), self.probability
        # The probability is also rounded to FP32.
        relative_bound = (4 + 1 / (1 - probability)) * DataType.FP32.roundoff

        def restore_dropped(outputs: ArrayMap) -> Array:
            return xp.where(outputs[name] == 0.0, scaled, outputs[name])

        def count_zeros(outputs: ArrayMap) -> Array:
            return (outputs[name] == 0.0).sum()

        def count_zero_pairs(outputs: ArrayMap) -> Array:
            is_zero = outputs[name].ravel()[: size // 2 * 2] == 0.0
            return (is_zero[::2] & is_zero[1::2]).sum()

        return {
            name: Expected(scaled, relative_bound * xp.abs(scaled), derive=restore_dropped),
            "the number of zeros": Expected(
                *_compute_binomial_interval(size, probability), derive=count_zeros
            ),
            "the number of pairs of zeros": Expected(
                *_compute_binomial_interval(size // 2, probability**2), derive=count_zero_pairs
            ),
        }


def _compute_binomial_interval(trial_count: int, probability: float) -> tuple[float, float]:
    """Returns the mean, and a deviation exceeded with probability below 1e-9 (Bernstein's inequality)."""
    return trial_count * probability, 15 + 7 * sqrt(trial_count * probability * (1 - probability))
