"""Seeded random shapes of each workload class, to evaluate kernels on shapes that they were not tuned for."""

import math
import random
from functools import partial

from tcbench.families.gemm.problem import TRANSPOSITIONS
from tcbench.families.gemm.shapes import Shape

SUITE_SEED = 4
SHAPE_CLASSES = ("large", "small", "decode", "unaligned", "batched", "fp32")
_BATCH_BYTES = 64e6


def generate_shapes(seed: int = SUITE_SEED, count: int = 200) -> dict[str, list[Shape]]:
    """Cycles through the classes, and within each through the transpositions. Sizes are log-uniform."""
    rng = random.Random(seed)
    shapes_by_class: dict[str, list[Shape]] = {shape_class: [] for shape_class in SHAPE_CLASSES}
    for index in range(count):
        shape_class = SHAPE_CLASSES[index % len(SHAPE_CLASSES)]
        m, n, k = _sample_sizes(shape_class, rng)
        batch = int(_BATCH_BYTES / (2 * (m * k + k * n + m * n))) if shape_class == "batched" else 1
        shapes_by_class[shape_class].append(
            Shape(m, n, k, TRANSPOSITIONS[len(shapes_by_class[shape_class]) % len(TRANSPOSITIONS)], batch)
        )
    return shapes_by_class


def generate_tiny_shapes(seed: int = SUITE_SEED, count: int = 60) -> list[Shape]:
    """Every third shape has sizes that need not be multiples of 8, and every fifth is batched."""
    rng, shapes = random.Random(seed), []
    for index in range(count):
        batch = _sample_log_uniform(rng, 16, 4096) if index % 5 == 0 else 1
        m, n, k = (
            _sample_log_uniform(rng, 8, 1024 if batch == 1 else 128, 8 if index % 3 else 1) for _ in "mnk"
        )
        shapes.append(Shape(m, n, k, TRANSPOSITIONS[index % len(TRANSPOSITIONS)], batch))
    return shapes


def generate_long_k_shapes(seed: int = SUITE_SEED, count: int = 60) -> list[Shape]:
    """Small M and N with a large K, as in Gram matrices and weight gradients. Every third is unaligned."""
    rng, shapes = random.Random(seed), []
    for index in range(count):
        multiple = 8 if index % 3 else 1
        m, n, k = (
            _sample_log_uniform(rng, *bounds, multiple) for bounds in ((8, 1024), (8, 1024), (1024, 65536))
        )
        shapes.append(Shape(m, n, k, TRANSPOSITIONS[index % len(TRANSPOSITIONS)]))
    return shapes


def _sample_log_uniform(rng: random.Random, minimum: int, maximum: int, multiple: int = 1) -> int:
    # Only `random()` has a sequence that is stable across Python versions.
    return multiple * round(minimum * math.exp(rng.random() * math.log(maximum / minimum)) / multiple)


def _sample_sizes(shape_class: str, rng: random.Random) -> list[int]:
    sample_size = partial(_sample_log_uniform, rng)
    multiple = 64 if rng.random() < 0.5 else 8
    if shape_class == "decode":
        return [sample_size(1, 128), sample_size(2048, 16384, 128), sample_size(2048, 16384, 128)]
    if shape_class == "unaligned":
        sizes = [sample_size(1000, 8192) for _ in "mnk"]
        return [size + (size % 8 == 0) for size in sizes]
    minimum, maximum, multiple = {
        "large": (2048, 12288, multiple),
        "small": (128, 1536, multiple),
        "batched": (2, 128, 1),
        "fp32": (1536, 8192, 1 if multiple == 8 else multiple),
    }[shape_class]
    return [sample_size(minimum, maximum, multiple) for _ in "mnk"]
