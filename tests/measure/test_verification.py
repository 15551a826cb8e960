"""Deliberately incorrect implementations get an error and no time, and correct ones beside them pass."""

from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest

from tcbench.core.implementation import Allocated, Case, Implementation, Prepared, list_cases
from tcbench.families.gemm.problem import Gemm
from tcbench.gemm.precisions import HGEMM, HGEMM_FP16_ACC, INT8GEMM, SGEMM
from tests.support.harness import (
    measure,
    measure_cases,
    prepare_correct_cpu,
    prepare_correct_gpu,
    prepare_faulty_kernel,
)

PROBLEM = Gemm(35, 20, 2000)
MESSAGES = {
    "writes_nothing": "700 of 700 elements of c are incorrect",
    "drops_last_k_tile": "incorrect output on normal inputs",
    "drops_one_term": "incorrect output",
    "drops_edge_rows": "60 of 700 elements of c are incorrect, from [32, 0]",
    "writes_past_end": "wrote outside c",
    "sums_in_fp16": "incorrect output",
    "reads_bf16": "incorrect output",
    "changes_input": "changed its input b",
}


def prepare_faulty_cpu(fault, problem, arrays):
    def call():
        a, b, c = arrays.a.astype(np.float64), arrays.b.astype(np.float64), arrays.c
        terms = {"drops_last_k_tile": (problem.k - 1) // 64 * 64, "drops_one_term": -1}.get(fault)
        implementations = {"writes_nothing": 0, "drops_edge_rows": problem.m // 16 * 16}.get(fault)
        if fault == "reads_bf16":
            a = a.astype(ml_dtypes.bfloat16).astype(np.float64)
        c[:implementations] = (a[:, :terms] @ b[:terms])[:implementations]
        if fault == "sums_in_fp16":
            c[...] = 0
            for k in range(0, problem.k, 16):
                c += a[:, k : k + 16] @ b[k : k + 16]
        if fault == "writes_past_end":
            np.lib.stride_tricks.as_strided(c, (problem.m + 1, 1), c.strides)[-1] = 1
        if fault == "changes_input":
            arrays.b[0, 0] = 12345

    return call


TARGETS = [
    pytest.param("cpu", prepare_faulty_cpu, prepare_correct_cpu, id="cpu"),
    pytest.param("gpu", prepare_faulty_kernel, prepare_correct_gpu, id="gpu", marks=pytest.mark.gpu),
]


def prepare_replay(correct, problem, arrays):
    compute, answers = correct(problem, arrays), []

    def call():
        if not answers:
            compute()
            answers.append(arrays.c.copy())
        arrays.c[...] = answers[0]

    return call


def prepare_stale_after_verification(correct, problem, arrays):
    compute, answers = correct(problem, arrays), []

    def call():
        if len(answers) < 2 + len(problem.input_patterns):
            compute()
            answers.append(arrays.c.copy())
        arrays.c[...] = answers[-1]

    return call


def prepare_incorrect_fastest_candidate(faulty, correct, problem, arrays):
    once = correct(problem, arrays)
    incorrect = faulty("drops_edge_rows", problem, arrays)
    return Prepared(
        {
            "incorrect": incorrect,
            "slow": lambda: [once() for _ in range(60)],
            "correct": lambda: [once(), once()],
        }
    )


@pytest.mark.parametrize(("place", "faulty", "correct"), TARGETS)
def test_every_injected_fault_is_detected(place, faulty, correct):
    prepares = {fault: partial(faulty, fault) for fault in MESSAGES}
    prepares["replays"] = partial(prepare_replay, correct)
    prepares["stale"] = partial(prepare_stale_after_verification, correct)
    prepares["candidates"] = partial(prepare_incorrect_fastest_candidate, faulty, correct)
    results = measure(PROBLEM, prepares | {"correct": correct}, place)

    for name, message in (MESSAGES | {"replays": "on integers inputs", "stale": "a timed call"}).items():
        assert (results[name].status, results[name].repetitions) == ("error", ()), name
        assert message in results[name].message, name
    assert results["correct"].status == "ok"
    assert 1e-4 < results["correct"].error < 3e-4  # the rounding of fp16
    assert results["candidates"].label == "correct"


@pytest.mark.parametrize(
    ("problem", "fault", "pattern"),
    [(Gemm(8, 8, 400_000), "drops_one_term", "integers"), (Gemm(16, 16, 48), "sums_in_fp16", "integers")],
)
def test_integer_pattern_detects_errors_within_the_rounding_bound(problem, fault, pattern):
    result = measure(problem, {fault: partial(prepare_faulty_cpu, fault)}, "cpu")[fault]
    assert f"incorrect output on {pattern} inputs" in result.message


def test_tf32_does_not_pass_as_sgemm():
    def tf32(problem, arrays):
        def cut(x):
            return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)

        return lambda: np.matmul(cut(arrays.a), cut(arrays.b), out=arrays.c)

    for k, pattern in ((1024, "normal"), (200_000, "permutation")):
        results = measure(
            Gemm(8, 8, k, precision=SGEMM), {"tf32": tf32, "correct": prepare_correct_cpu}, "cpu"
        )
        assert f"incorrect output on {pattern} inputs" in results["tf32"].message
        assert results["correct"].status == "ok"


def test_int8_must_be_exact():
    def off_by_one(problem, arrays):
        def call():
            prepare_correct_cpu(problem, arrays)()
            arrays.c[3, 4] += 1

        return call

    result = measure(Gemm(8, 8, 4096, precision=INT8GEMM), {"off": off_by_one}, "cpu")["off"]
    assert "1 of 64 elements of c are incorrect, from [3, 4]" in result.message


def test_padding_between_rows_is_guarded():
    def writes_padding(problem, arrays):
        def call():
            prepare_correct_cpu(problem, arrays)()
            np.lib.stride_tricks.as_strided(arrays.c, (1, problem.n + 1), arrays.c.strides)[0, -1] = 0

        return call

    assert measure(Gemm(4, 4, 4, ldc=8), {"x": writes_padding}, "cpu")["x"].message == "wrote outside c"


def test_c_does_not_grow_while_timing():
    def accumulates(problem, arrays):
        def call():
            assert np.abs(arrays.c).max() < 10
            arrays.c[...] = arrays.a.astype(np.float64) @ arrays.b + problem.beta * arrays.c.astype(
                np.float64
            )

        return call

    result = measure(Gemm(8, 8, 8, beta=2), {"x": accumulates}, "cpu", iterations=50)["x"]
    assert result.status == "ok", result.message


def test_allocated_output_is_checked_and_tolerance_is_adjusted_per_case():
    def allocates_and_errs(problem, arrays):
        return lambda: Allocated((arrays.c, 1.01 * (arrays.a.astype(np.float64) @ arrays.b)))

    def adjust_tolerance(problem, pattern, expected):
        bound = expected.element_bound + 0.02 * abs(expected.values)
        return replace(expected, element_bound=bound, norm_bound=np.inf)

    strict = Implementation("strict", (), allocates_and_errs, "cpu")
    implementations = replace(strict, name="loose", adjust_tolerance=adjust_tolerance), strict
    loose, failed = measure_cases([Case(Gemm(8, 8, 8), implementation) for implementation in implementations])
    assert loose.error == pytest.approx(0.01, rel=0.1), loose.message
    assert "incorrect output" in failed.message


@pytest.mark.parametrize("place", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_inputs_are_scaled_so_that_extreme_scalars_stay_in_range(place):
    scalars = [(500, 0), (-3e6, 0), (1e-9, 0), (1, 5e4), (500, 1e-9), (0, 1e-6), (0, 0)]
    problems = [Gemm(64, 64, 4096, alpha=alpha, beta=beta) for alpha, beta in scalars]
    problems += [
        Gemm(64, 64, 4096, precision=HGEMM_FP16_ACC, alpha=500),
        Gemm(8, 8, 64, precision=SGEMM, alpha=1e37),
    ]
    names = ("openblas",) if place == "cpu" else ("tcbench", "cublas")
    cases = [
        case for problem in problems for case in list_cases(problem) if case.implementation.name in names
    ]
    assert [(r.name, r.message) for r in measure_cases(cases) if r.status != "ok"] == []


@pytest.mark.parametrize(
    ("precision", "scalar", "value"),
    [
        (HGEMM, "alpha", 1e12),
        (HGEMM, "alpha", 1e-20),
        (HGEMM, "beta", 1e9),
        (INT8GEMM, "alpha", 10**5),
        (SGEMM, "alpha", 1e39),
    ],
)
def test_scalar_that_no_input_scale_offsets_is_skipped_by_name(precision, scalar, value):
    result = measure(
        Gemm(64, 64, 4096, precision=precision, **{scalar: value}), {"x": prepare_correct_cpu}, "cpu"
    )["x"]
    assert (result.status, result.message.split()[0]) == ("skipped", scalar)


class InflatedGemm(Gemm):
    """Claims more arithmetic than it has, as a kernel does whose work escapes the timer."""

    @property
    def flops(self):
        return super().flops * 10**6


@pytest.mark.gpu
def test_time_far_under_the_arithmetic_roofline_is_an_error():
    result = measure(InflatedGemm(64, 64, 64), {"correct": prepare_correct_gpu}, "gpu")["correct"]
    assert "the timed span does not contain all of the work" in result.message


class InflatedUnboundedGemm(InflatedGemm):
    arithmetic_limit = None


@pytest.mark.gpu
def test_passing_the_roofline_of_a_problem_without_a_limit_is_a_warning(capfd):
    assert (
        measure(InflatedUnboundedGemm(64, 64, 64), {"correct": prepare_correct_gpu}, "gpu")["correct"].status
        == "ok"
    )
    assert "faster than the measured arithmetic peak" in capfd.readouterr().err
