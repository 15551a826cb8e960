"""The sum and scan problems, their verification, and every implementation through the pipeline."""

import random
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from tcbench.catalog import Selection, select_cases
from tcbench.common.errors import UsageError
from tcbench.core.implementation import list_cases
from tcbench.families.reductions import reference
from tcbench.families.reductions.problem import PrefixSum, Reduction
from tcbench.families.reductions.suites import SUITES
from tcbench.reductions.paper import register_sweep
from tests.support.harness import measure, measure_cases

PROBLEM_TYPES = (Reduction, PrefixSum)


def compute_per_segment(x, length, is_scan, dtype=np.float64):
    prefix_sums = [x[begin : begin + length].astype(dtype).cumsum() for begin in range(0, len(x), length)]
    return np.concatenate(prefix_sums if is_scan else [segment[-1:] for segment in prefix_sums])


def test_problems_have_canonical_names_and_byte_counts():
    problem = Reduction(1000, 16)
    assert list_cases(problem)[0].name == "REDUCTION/tcbench/fp16/elements:1000/segment:16/manual_time"
    assert problem.bytes == 2 * 1000 + 4 * 63
    assert PrefixSum(1000, 16).bytes == 4 * 1000
    assert PrefixSum(9, precision="bf16", offset=3).description == "bf16/elements:9/segment:9/offset:3"
    assert Reduction(9) == Reduction(9, 9) == Reduction(9, 10) != PrefixSum(9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((0,), "elements must"), ((8, -1), "segment must"), ((8, 2.0), "segment must"), ((8, 2, "fp8"), "bf16")],
)
def test_invalid_problems_are_rejected(arguments, message):
    with pytest.raises(UsageError, match=message):
        Reduction(*arguments)


def test_suites_have_expected_sizes_and_families():
    sizes = {name: len(set(sweep)) for name, sweep in SUITES.items()}
    assert (sizes["sums"], sizes["scans"], sizes["tcu_scope_full"]) == (9, 9, 2 * 19)
    assert sizes["tcu_scope_segmented"] == 2 * (11 * 19 - 3)  # minus those with no complete segment
    assert {case.problem.family for case in select_cases(Selection(suites=["scans"]))} == {"PREFIXSUM"}


def test_listing_loads_no_heavy_library():
    script = (
        "import sys; from tcbench.catalog import Selection, select_cases;"
        "select_cases(Selection(filter='PREFIXSUM'));"
        "print({'numba', 'cupy', 'cuda.compute', 'cuda.bindings'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_register_sweep_adds_implementations():
    register_sweep(warps=[2], tiles=[4], inner_segments=[512])
    names = {case.implementation.name for case in list_cases(Reduction(256, 256))}
    assert {"mma_256_w2_p4", "wmma_16n_block_w2", "mma_atomic_w2_s512"} <= names
    with pytest.raises(UsageError, match="from 1 to 16"):
        register_sweep(warps=[32])


@pytest.mark.parametrize("is_scan", [False, True])
@pytest.mark.parametrize(("count", "length"), [(1, 1), (7, 1), (7, 7), (12, 4), (13, 4), (15, 4)])
def test_reference_matches_per_segment_sums(count, length, is_scan):
    x = np.arange(1.0, count + 1)
    np.testing.assert_array_equal(
        reference.compute_reference(x, length, is_scan, np), compute_per_segment(x, length, is_scan)
    )


def prepare_faulty(fault, problem, arrays):
    def run_faulty():
        x, length = arrays.x.copy(), problem.segment
        if fault == "drops one term":
            x[len(x) // 3] = 0
        elif fault == "narrows its input":
            x = (x.view(np.uint16) & 0xFFFE).view(x.dtype)
        with np.errstate(all="ignore"):
            sums = compute_per_segment(
                x, length, True, x.dtype if fault == "accumulates in 16 bits" else np.float32
            )
            if fault == "rounds one carry":
                carry = sums[length // 2]
                sums[length // 2 + 1 : length] += np.float32(carry.astype(x.dtype)) - carry
            elif fault == "is exclusive":
                sums -= x
            if not problem.is_scan:
                sums = sums[[*range(length - 1, len(x) - 1, length), -1]]
            written_count = len(sums) - (fault == "skips the last element")
            arrays.out[:written_count] = sums[:written_count]

    return run_faulty


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_verification_detects_injected_faults(problem_type, precision):
    faults = ["drops one term", "narrows its input", "accumulates in 16 bits", "rounds one carry"]
    faults += ["is exclusive", "skips the last element"]
    prepare_functions = {fault: partial(prepare_faulty, fault) for fault in ["none", *faults]}
    results = measure(problem_type(250_007, 100_000, precision), prepare_functions, "cpu")
    assert results.pop("none").status == "ok"
    assert [fault for fault, result in results.items() if "incorrect output" not in result.message] == []


def generate_random_problems(problem_type):
    rng = random.Random(problem_type.__name__)
    for index, max_length in enumerate([7, 30, 200, 2000, 20_000, 200_000] * 2):
        length = rng.randint(max_length // 3, max_length)
        count = rng.randint(length, 300_000) + 2**20 * (index >= 6)  # below and above MAX_SMALL_ELEMENT_COUNT
        yield problem_type(
            count, length, rng.choice(["fp16", "bf16"]), offset=rng.choice([0, rng.randint(1, 7)])
        )


PROBLEMS = [
    problem
    for problem_type in PROBLEM_TYPES
    for problem in (
        *generate_random_problems(problem_type),
        problem_type(1),
        problem_type(70_001, 16),
        problem_type(2**21, 256, "bf16"),
        problem_type(2**21 + 77, 11 * 256),
        problem_type(2**24 + 2**20 + 5),
    )
]


@pytest.mark.parametrize("on_cpu", [True, pytest.param(False, marks=pytest.mark.gpu)], ids=["cpu", "gpu"])
def test_implementations_pass_verification(on_cpu):
    problems = [problem for problem in PROBLEMS if not on_cpu or problem.elements < 2**21]
    cases = [
        case
        for problem in problems
        for case in list_cases(problem)
        if (case.implementation.place == "cpu") == on_cpu
    ]
    results = measure_cases(cases, repetitions=1)
    assert [f"{result.name}: {result.message}" for result in results if result.status == "error"] == []

    def get_key(result):
        return result.case.problem.family, result.case.implementation.name

    assert {get_key(result) for result in results if result.status == "ok"} == set(map(get_key, results))
    assert {get_key(result)[1] for result in results if result.status == "skipped"} <= {"tensor_cores"}
