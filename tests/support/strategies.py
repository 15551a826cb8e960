"""Seeded random problems."""

import random
from dataclasses import replace

from tcbench.families.gemm.problem import TRANSPOSITIONS, Gemm


def generate_random_gemms(precision, count, seed=0, largest=400):
    """Yields `count` GEMMs that cycle through the transpositions. Half are 16-byte aligned throughout."""
    rng = random.Random(f"{precision.family} {precision.variant} {seed}")
    for index in range(count):
        alignment = 16 if index // 4 % 2 == index % 2 else 1
        m, n, k = (alignment * rng.randint(1, rng.choice([40, largest]) // alignment) for _ in range(3))
        scalars = (
            [(1, 0), (-2, 0), (3, 1)] if precision.output.is_integer else [(1, 0), (-0.7, 0), (1.1, 1.2)]
        )
        alpha, beta = rng.choice(scalars)
        gemm = Gemm(m, n, k, TRANSPOSITIONS[index % 4], rng.choice([1, 1, 3]), precision, alpha, beta)
        leading_dimensions = {
            name: length + alignment * rng.randrange(3) for name, length in gemm._row_lengths.items()
        }
        yield replace(gemm, **leading_dimensions, offset=alignment * rng.randrange(2))
