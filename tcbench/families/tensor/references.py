"""Reference reductions and scans. They use elementwise operations, to share no kernel with a timed call."""

from math import sqrt
from typing import Any

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.families.tensor.problem import Function

_MAX_SEQUENTIAL_TERMS = 2**20  # a longer sum must be computed from partial sums


def reduce_rows(combine: Function, values: Array) -> Array:
    """Reduces each row to one element, pairwise."""
    while (length := values.shape[1]) > 1:
        half = length // 2
        reduced = combine(values[:, :half], values[:, half : 2 * half])
        if length % 2:
            reduced[:, :1] = combine(reduced[:, :1], values[:, -1:])
        values = reduced
    return values


def scan_rows(combine: Function, values: Array) -> Array:
    """Returns the inclusive scan of each row, by recursive doubling."""
    values, step = values.copy(), 1
    while step < values.shape[1]:
        values[:, step:] = combine(values[:, step:], values[:, :-step])
        step *= 2
    return values


def compute_sum_roundoff(accumulator: DataType, term_count: int) -> float:
    """Bounds a sum's error relative to its partial sums, in the least accurate order, which is sequential."""
    return 2 * accumulator.roundoff * (8 + sqrt(term_count))


def compute_sum_error_bound(xp: ArrayModule, accumulator: DataType, terms: Array, sums: Array) -> Array:
    """Bounds the absolute error of `sums`, the sums or prefix sums of the rows of random `terms`."""
    # Partial sums of mixed-sign terms are a random walk, whose scale is the norm of the terms.
    walk_bound = 3 * xp.sqrt(reduce_rows(xp.add, terms * terms))
    # Same-sign terms that are small relative to the total are rounded down more often than up.
    bias = (min(terms.shape[1], _MAX_SEQUENTIAL_TERMS) * accumulator.roundoff) ** 1.5 / 16
    return compute_sum_roundoff(accumulator, terms.shape[1]) * (xp.abs(sums) + walk_bound) + bias * xp.abs(
        sums
    )


def generate_permutation(xp: ArrayModule, rng: Any, length: int) -> Array:
    """Returns float64, which represents every index exactly. CuPy's generators lack `permutation`."""
    return xp.argsort(rng.random(length)).astype(xp.float64)
