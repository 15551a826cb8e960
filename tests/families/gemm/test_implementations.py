"""Verifies every GEMM and GEMV implementation on seeded random shapes, strides and scalars."""

import random

import pytest

from tcbench.core.implementation import list_cases
from tcbench.families.gemm.gemv.problem import Gemv
from tcbench.families.gemm.problem import TRANSPOSITIONS, Gemm
from tcbench.gemm.precisions import BASE_PRECISIONS, DGEMM, HGEMM, SGEMM, TF32GEMM, VARIANT_PRECISIONS
from tests.support.harness import measure_cases
from tests.support.strategies import generate_random_gemms


def generate_gemvs(precision, count):
    rng = random.Random(precision.family)
    for index in range(count):
        m, n = (rng.choice([rng.randint(1, 70), 8 * rng.randint(1, 300), rng.randint(1, 9000)]) for _ in "mn")
        alpha, beta = rng.choice([(1, 0), (1.1, 1.2)])
        yield Gemv.of(
            m, n, "NT"[index % 2], precision, alpha, beta, n + rng.choice([0, 3, 8]), index // 2 % 2
        )


def collect_failures(problems, *implementation_names):
    cases = [
        case
        for problem in problems
        for case in list_cases(problem)
        if case.implementation.name in implementation_names
    ]
    results = measure_cases(cases, repetitions=1)
    return [f"{result.name}: {result.message}" for result in results if result.status != "ok"]


PROBLEMS = [
    *(
        gemm
        for precision in (*BASE_PRECISIONS, *VARIANT_PRECISIONS)
        for gemm in generate_random_gemms(precision, 8)
    ),
    *(Gemm(272, 304, 528, precision=precision) for precision in (*BASE_PRECISIONS, *VARIANT_PRECISIONS)),
    *(gemv for precision in (HGEMM, SGEMM) for gemv in generate_gemvs(precision, 12)),
    Gemm(1, 1, 1),
    Gemm(8, 8, 8, batch=70_000),
    Gemm(24, 16, 100_000, "TN"),
    Gemm(40, 24, 1, "TT", alpha=0, beta=2),
]


@pytest.mark.parametrize("on_cpu", [True, pytest.param(False, marks=pytest.mark.gpu)], ids=["cpu", "gpu"])
def test_implementations_are_correct(on_cpu):
    cases = [
        case
        for problem in PROBLEMS
        for case in list_cases(problem)
        if (case.implementation.place == "cpu") == on_cpu
    ]
    results = measure_cases(cases, repetitions=1)
    errors = [f"{result.name}: {result.message}" for result in results if result.status == "error"]
    assert not errors, "\n".join(errors)

    def get_family_and_name(result):
        return result.case.problem.family, result.case.implementation.name

    measured = {get_family_and_name(result) for result in results if result.status == "ok"}
    assert measured == set(map(get_family_and_name, results))
    skipped = [result for result in results if result.status == "skipped"]
    never_skipped = ("tcbench", "wmma_naive", "wmma_shared", "mma_sync", "openblas")
    assert [result.name for result in skipped if get_family_and_name(result)[1] in never_skipped] == []


@pytest.mark.gpu
@pytest.mark.parametrize("precision", [TF32GEMM, SGEMM, DGEMM], ids=lambda precision: precision.family)
def test_wide_types_are_correct_for_each_tiling_and_transposition(precision):
    """The sizes give partial tiles and the rows are aligned, so the kernels read edges without packing."""
    shapes = [(43, 71, 131, 1), (203, 221, 75, 1), (251, 243, 19, 1), (13, 9, 21, 999), (29, 31, 37, 999)]
    shapes += [(61, 59, 43, 999), (123, 125, 39, 999), (1531, 2751, 51, 1)]
    problems = [
        Gemm(
            m, n, k, trans, batch, precision, lda=2752 if batch == 1 else 128, ldb=2752 if batch == 1 else 128
        )
        for m, n, k, batch in shapes
        for trans in TRANSPOSITIONS
    ]
    assert collect_failures(problems, "tcbench", "mma_sync") == []


@pytest.mark.gpu
def test_large_gemvs_are_correct_with_short_blocks():
    problems = [
        Gemv.of(101, 1_200_007, "N", HGEMM, 1.1, 1.2),
        Gemv.of(15_001, 4104, "T", SGEMM, 1.1, 1.2),
        Gemm(1048, 1, 9001, "TN", 3, DGEMM),
    ]
    assert collect_failures(problems, "tcbench") == []


@pytest.mark.gpu
@pytest.mark.parametrize("precision", [TF32GEMM, SGEMM, DGEMM], ids=lambda precision: precision.family)
def test_wide_types_are_correct_with_split_k(precision):
    shapes = [(5, 7, 449), (44, 36, 2049), (67, 91, 9001), (132, 140, 5003), (708, 444, 6001)]
    problems = [
        Gemm(m, n, k, trans, precision=precision, alpha=1.5, beta=beta)
        for m, n, k in shapes
        for trans, beta in zip(TRANSPOSITIONS, (0, 1, -0.5, 0), strict=True)
    ]
    assert collect_failures(problems, "tcbench") == []


def test_cpu_budget_includes_widening_of_narrow_types():
    skinny = [Gemm(1, 512, 512, precision=precision) for precision in (HGEMM, SGEMM)]
    cases = [case for gemm in skinny for case in list_cases(gemm) if case.implementation.name == "openblas"]
    narrow, wide = measure_cases(cases, repetitions=1, cpu_budget=1e6)
    assert "over the CPU budget" in narrow.message
    assert wide.status == "ok"
