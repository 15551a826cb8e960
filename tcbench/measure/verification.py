"""Compares an output with its float64 reference."""

from collections.abc import Mapping

import numpy as np

from tcbench.common.dtypes import Array, ArrayModule
from tcbench.common.errors import VerificationError
from tcbench.core.problem import Expected, compute_norm, has_any


def verify_all_outputs(
    outputs: Mapping[str, Array], expected: Mapping[str, Expected], xp: ArrayModule
) -> float:
    """Checks every output and every property, and returns the largest relative error of an output."""
    errors = [0.0]
    for name in dict.fromkeys([*outputs, *expected]):
        if derive := expected[name].derive:
            verify_array(name, xp.atleast_1d(derive(outputs)), expected[name], xp)
        else:
            errors.append(verify_array(name, outputs[name], expected[name], xp))
    return max(errors)


def verify_array(name: str, output: Array, expected: Expected, xp: ArrayModule) -> float:
    """Returns the relative error's norm. Raises `VerificationError` past either bound, or on NaN."""
    reference = xp.asarray(expected.values)
    error = xp.abs(output - reference)
    is_incorrect = ~(error <= expected.element_bound)  # true for NaN
    if has_any(is_incorrect):
        raise VerificationError(_describe_mismatch(name, output, reference, error, is_incorrect, xp))
    error_norm, reference_norm = compute_norm(error), compute_norm(reference) or 1.0
    if error_norm > expected.norm_bound:
        raise VerificationError(
            f"{name} has a relative error of {error_norm / reference_norm:.2e}, "
            f"and its precision allows {expected.norm_bound / reference_norm:.2e}"
        )
    return error_norm / reference_norm


def _describe_mismatch(
    name: str, output: Array, reference: Array, error: Array, is_incorrect: Array, xp: ArrayModule
) -> str:
    def find_index(flags: Array) -> tuple[int, ...]:
        return tuple(int(index) for index in np.unravel_index(int(flags.argmax()), output.shape))

    reference = xp.broadcast_to(reference, output.shape)
    first, worst = (
        find_index(is_incorrect),
        find_index(xp.where(is_incorrect, error, 0)),
    )  # argmax prefers NaN
    return (
        f"{int(is_incorrect.sum())} of {output.size} elements of {name} are incorrect, from {list(first)}; "
        f"the worst, at {list(worst)}, is {float(output[worst]):.8g} and not {float(reference[worst]):.8g}"
    )
