"""A case's measurement is repeatable between runs."""

import numpy as np
import pytest

from tcbench.core.implementation import Case, Implementation, Prepared
from tcbench.core.settings import Settings
from tcbench.families.gemm.problem import Gemm
from tcbench.measure.buffers import Buffers, compute_storage_bytes
from tcbench.measure.sampling import Sampler
from tcbench.measure.timer import Timing
from tests.support.harness import measure_cases, prepare_correct_gpu


def test_slow_first_sample_does_not_reduce_iterations():
    walls = iter([600e-6])
    sampler = Sampler("short", lambda _: Timing(2e-6, 5e-6, next(walls, 125e-6)), Settings())
    sampler.repeat()
    assert sampler.repetitions[0].iterations == 20


@pytest.mark.parametrize(
    ("seconds", "wall_seconds", "iterations"), [(2e-6, 1e-3, 8), (2e-6, 5e-3, 2), (1e-3, 3e-3, 1)]
)
def test_slow_checks_leave_a_short_call_several_iterations(seconds, wall_seconds, iterations):
    sampler = Sampler("checked", lambda _: Timing(seconds, 5e-6, wall_seconds), Settings())
    sampler.repeat()
    assert sampler.repetitions[0].iterations == iterations


def test_arena_holds_the_operands_that_fit_without_overlap():
    problem = Gemm(8, 8192, 64)
    arena = np.empty(
        compute_storage_bytes(problem.operands["a"]) + compute_storage_bytes(problem.operands["c"]), np.uint8
    )
    arrays = Buffers(problem, arena).get_arrays()
    assert [name for name, array in arrays.items() if np.shares_memory(array, arena)] == ["a", "c"]
    assert not np.shares_memory(arrays["a"], arrays["c"])


def prepare_with_address_label(problem, arrays, kept=[]):  # noqa: B006
    kept.append(arrays.c.copy())  # as a library keeps its workspace
    return Prepared(
        {str([x.data.ptr for x in (arrays.a, arrays.b, arrays.c)]): prepare_correct_gpu(problem, arrays)}
    )


@pytest.mark.gpu
def test_operand_addresses_are_independent_of_case_order():
    implementation = Implementation("addresses", (), prepare_with_address_label, "gpu")
    problems = [Gemm(64, 64, 64), Gemm(512, 768, 64), Gemm(64, 64, 64, "TN")]
    first, _, last = measure_cases([Case(problem, implementation) for problem in problems])
    assert (first.status, last.status, first.label) == ("ok", "ok", last.label)
