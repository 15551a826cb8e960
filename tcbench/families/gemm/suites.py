"""The default sweep and the named suites of the GEMM and GEMV families."""

from collections.abc import Iterator, Sequence

from tcbench.core.family import SizeSampler
from tcbench.core.problem import Problem
from tcbench.families.gemm.gemv.problem import PRECISIONS as GEMV_PRECISIONS
from tcbench.families.gemm.gemv.problem import Gemv
from tcbench.families.gemm.language_models import MODELS
from tcbench.families.gemm.problem import TRANSPOSITIONS, Gemm
from tcbench.families.gemm.random_shapes import (
    SHAPE_CLASSES,
    generate_long_k_shapes,
    generate_shapes,
    generate_tiny_shapes,
)
from tcbench.families.gemm.shapes import GEMV_TRANSPOSITIONS, Shape, parse_shape
from tcbench.families.gemm.sweeps import GemmSweep
from tcbench.gemm.precisions import BASE_PRECISIONS, DGEMM, HGEMM, SGEMM, TF32GEMM, VARIANT_PRECISIONS


def _parse_shapes(text: str) -> list[Shape]:
    return [parse_shape(word) for word in text.split()]


def _make_cubic_shapes(*sizes: int, batch: int | None = None) -> list[Shape]:
    return [Shape(size, size, size, batch=batch) for size in sizes]


def _make_square_shapes(*sizes: int) -> list[Shape]:
    return [Shape(size, size) for size in sizes]


def _make_gemv_sweep(shapes: Sequence[Shape]) -> GemmSweep:
    return GemmSweep(shapes, GEMV_PRECISIONS, GEMV_TRANSPOSITIONS)


def _make_tcu_scope_sweep(shapes: Sequence[Shape]) -> GemmSweep:
    """tcu_scope's matrices are column-major and never transposed."""
    return GemmSweep(shapes, transpositions=("NN",), column_major=True)


_SMALL = _make_cubic_shapes(512, 1024)
_LARGE = _make_cubic_shapes(2048, 4096, 8192) + _parse_shapes("4096x14336x4096")
_DECODE = _parse_shapes("1x4096x4096 16x4096x4096 16x14336x4096 64x4096x14336")
_UNALIGNED = _parse_shapes("1023x1023x1023 2047x2049x2051 4095x4095x4095")
_RANDOM_SHAPES = generate_shapes()
_TCU_SCOPE_SMALL_SIZES = (16, 32, 48, 64, 96, 128, 192, 256)

DEFAULT_SWEEPS = (
    GemmSweep(_make_cubic_shapes(128) + _SMALL + _LARGE, (HGEMM,)),
    GemmSweep(_make_cubic_shapes(2048), (HGEMM,), TRANSPOSITIONS),
    GemmSweep(_parse_shapes("1x4096x4096 16x4096x4096 64x4096x14336") + _UNALIGNED, (HGEMM,)),
    GemmSweep(_make_cubic_shapes(16, batch=65536), (HGEMM,)),
    GemmSweep(_make_cubic_shapes(2048), VARIANT_PRECISIONS),
    GemmSweep(
        _make_cubic_shapes(256, 1024, 2048, 4096, 8192),
        tuple(each for each in BASE_PRECISIONS if each != HGEMM),
    ),
    _make_gemv_sweep(_make_square_shapes(256, 1024, 4096, 16384)),
)

SUITES = {
    "large": GemmSweep(_LARGE),
    "small": GemmSweep(_SMALL),
    "decode": GemmSweep(_DECODE),
    "unaligned": GemmSweep(
        _UNALIGNED + _parse_shapes("4100x4100x4100 35x8457x4096 4096x50257x768 4096x768x50257")
    ),
    "batched": GemmSweep(
        _make_cubic_shapes(8, batch=262144)
        + _make_cubic_shapes(16, batch=65536)
        + _make_cubic_shapes(24, 32, batch=16384)
    ),
    "fp32": GemmSweep(_make_cubic_shapes(2048, 4096, 8192), (SGEMM,)),
    "random": GemmSweep(
        [shape for name in SHAPE_CLASSES if name != "fp32" for shape in _RANDOM_SHAPES[name]], (HGEMM,)
    ),
    "random_fp32": GemmSweep(_RANDOM_SHAPES["fp32"], (SGEMM,)),
    "random_tiny": GemmSweep(generate_tiny_shapes(), (TF32GEMM, SGEMM, DGEMM)),
    "random_long_k": GemmSweep(generate_long_k_shapes(), (HGEMM, TF32GEMM, SGEMM, DGEMM)),
    "gemv": _make_gemv_sweep(
        _parse_shapes("1024x1024 4096x4096 14336x4096 4096x14336")
        + _parse_shapes("1023x1025 4095x4097 50257x768 16383x16385")
        + _parse_shapes("12288x12288 16384x16384 131072x1024 1048576x128 1024x131072 128x1048576")
    ),
    "tcu_scope_gemm": _make_tcu_scope_sweep(
        _make_cubic_shapes(*_TCU_SCOPE_SMALL_SIZES, 512, 768)
        + _make_cubic_shapes(*range(1024, 4097, 512), *range(5120, 9217, 1024), *range(9728, 28161, 512))
    ),
    "tcu_scope_gemv": _make_gemv_sweep(_make_square_shapes(*_TCU_SCOPE_SMALL_SIZES, *range(512, 25601, 512))),
    "tcu_scope_wide": _make_tcu_scope_sweep(_parse_shapes("128x169x1728 128x729x1200 192x169x1728")),
    "tcu_scope_tall": _make_tcu_scope_sweep([Shape(m, n, 500_000) for m in (512, 1024) for n in (1, 2, 4)]),
    "llm_prefill": GemmSweep([shape for model in MODELS.values() for shape in model.list_prefill_shapes()]),
    "llm_decode": GemmSweep([shape for model in MODELS.values() for shape in model.list_decode_shapes()]),
    **{f"{name}_prefill": GemmSweep(model.list_prefill_shapes()) for name, model in MODELS.items()},
    **{f"{name}_decode": GemmSweep(model.list_decode_shapes()) for name, model in MODELS.items()},
}


def generate_wide_problems(sample_size: SizeSampler) -> Iterator[Problem]:
    for precision in BASE_PRECISIONS:
        # cuBLAS supports 8-bit types only in aligned NT problems.
        transpositions = ("NT",) if precision.input.size == 1 else TRANSPOSITIONS
        for minimum, maximum, batch, beta in (
            (16, 128, 1, 0),
            (16, 48, 9000, 0),
            (1500, 2500, 1, 1),
            (4000, 6000, 1, 0),
        ):
            m, n, k = (sample_size(minimum, maximum, 16) for _ in "mnk")
            trans = transpositions[sample_size(0, len(transpositions) - 1)]
            yield Gemm(m, n, k, trans, batch, precision, beta=beta)
    for precision in (HGEMM, SGEMM):
        yield Gemv.of(sample_size(16, 200), sample_size(16, 200), "N", precision)
        yield Gemv.of(sample_size(8000, 16000), sample_size(8000, 16000), "T", precision)
