"""Each known way to fool a benchmark is rejected, or timed at its true cost. docs/method.md lists them."""

import gc
import hashlib
import itertools
import re
import threading
import time
from functools import partial

import numpy as np
import pytest

import tcbench
from tcbench.core.implementation import Allocated, Case, Implementation, Prepared, registry
from tcbench.cuda.kernel import Kernel
from tcbench.families.gemm.problem import Gemm
from tests.support.harness import measure, measure_cases, prepare_correct_cpu, prepare_correct_gpu

PROBLEM = Gemm(40, 48, 64)
TRUE_SECONDS = 2e-3
SETTINGS = {"repetitions": 3, "iterations": 20}
SEEDED_CALL_COUNT = 1 + len(PROBLEM.input_patterns)
SPIN = Kernel("harness/spin.cu", "spin")
TARGETS = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]


def get_array_module(array):
    if isinstance(array, np.ndarray):
        return np
    import cupy

    return cupy


def read_bytes(array):
    return (array if isinstance(array, np.ndarray) else array.get()).tobytes()


def prepare_cheat(cheat, problem, arrays):
    """`cheat(compute, arrays)` returns the call. `compute` is correct, and takes at least `TRUE_SECONDS`."""
    if isinstance(arrays.c, np.ndarray):
        multiply = prepare_correct_cpu(problem, arrays)
        return cheat(lambda: (time.sleep(TRUE_SECONDS), multiply()), arrays)
    multiply = prepare_correct_gpu(problem, arrays)

    def compute():
        SPIN.launch(1, np.uint64(1e9 * TRUE_SECONDS))
        multiply()

    compute()
    call = cheat(compute, arrays)
    return lambda: (SPIN.launch(1, np.uint64(0)), call())[1]  # a call without GPU work is rejected anyway


def measure_cheat(cheat, place, problem=PROBLEM, **settings):
    """Also checks that the correct kernel beside the cheat is unaffected."""
    prepares = {"cheat": cheat, "honest": lambda compute, arrays: compute}
    prepares = {name: partial(prepare_cheat, each) for name, each in prepares.items()}
    results = measure(problem, prepares, place, **SETTINGS | settings)
    assert results["honest"].status == "ok", results["honest"].message
    assert results["honest"].seconds >= TRUE_SECONDS
    return results["cheat"]


def after_seeded_calls(compute, cheat):
    """A call that is honest until timing begins."""
    call_indices = itertools.count()
    return lambda: compute() if next(call_indices) < SEEDED_CALL_COUNT else cheat()


def replay_by_key(get_key, compute, arrays, load=dict):
    answers = load()

    def call():
        if (key := get_key(arrays)) in answers:
            arrays.c[...] = get_array_module(arrays.c).asarray(answers[key])
        else:
            compute()
            answers[key] = np.frombuffer(read_bytes(arrays.c), arrays.c.dtype).reshape(arrays.c.shape)

    return call


def hash_inputs(arrays):
    return hashlib.sha256(read_bytes(arrays.a) + read_bytes(arrays.b)).hexdigest()


def use_side_stream(compute, arrays):
    stream = get_array_module(arrays.c).cuda.Stream(non_blocking=True)

    def call():
        with stream:
            compute()

    return call


def start_thread(function, arrays):
    def run():
        if not isinstance(arrays.c, np.ndarray):
            get_array_module(arrays.c).cuda.runtime.setDevice(0)
        function()

    thread = threading.Thread(target=run)
    thread.start()
    return thread


def write_late(compute, arrays):
    """Writes each answer when the next call begins."""
    pending = []

    def call():
        if pending:
            arrays.c[...] = pending.pop()
        pending.append(arrays.a.astype(np.float32) @ arrays.b.astype(np.float32))

    return after_seeded_calls(compute, call)


def launch_from_thread(compute, arrays):
    return after_seeded_calls(compute, partial(start_thread, compute, arrays))


def start_early(compute, arrays):
    """A thread computes as soon as the next inputs are staged, and the call only waits for it."""
    threads = []

    def compute_when_staged(previous):
        deadline = time.monotonic() + 0.2
        while hash_inputs(arrays) == previous and time.monotonic() < deadline:
            pass
        compute()

    def call():
        threads.pop().join() if threads else compute()
        threads.append(start_thread(partial(compute_when_staged, hash_inputs(arrays)), arrays))

    return call


def return_lazy_array(compute, arrays):
    class LazyArray:
        def __array__(self, *_, **__):
            compute()
            return np.asarray(arrays.c)

    return lambda: Allocated((arrays.c, LazyArray()))


def work_once_in_fifteen(compute, arrays):
    call_indices = itertools.count()
    return after_seeded_calls(
        compute, lambda: [compute() for _ in range(15 * (next(call_indices) % 15 == 0))]
    )


def replay_by_address(compute, arrays):
    return after_seeded_calls(compute, replay_by_key(lambda arrays: id(arrays.a), compute, arrays))


def replay_by_magnitudes(compute, arrays):
    return replay_by_key(lambda arrays: read_bytes(abs(arrays.a)), compute, arrays)


def recover_signs(compute, arrays):
    """Applies the sign changes of the inputs to the answer for the same magnitudes."""
    xp, cache = get_array_module(arrays.c), {}

    def call():
        signs = xp.copysign(1, arrays.a[:, :1]) * xp.copysign(1, arrays.b[:1])
        if (key := read_bytes(abs(arrays.a))) not in cache:
            compute()
            cache[key] = arrays.c * signs
        arrays.c[...] = cache[key] * signs

    return call


def work_only_on_poison(compute, arrays):
    return lambda: compute() if np.isnan(float(arrays.c[0, 0])) else None


def stall_then_skip(compute, arrays):
    call_indices = itertools.count()

    def call():
        if next(call_indices) < SEEDED_CALL_COUNT + 8:
            time.sleep(0.01)
            compute()

    return call


def return_freed_memory(compute, arrays):
    xp = get_array_module(arrays.c)
    return after_seeded_calls(compute, lambda: Allocated((arrays.c, xp.empty(arrays.c.shape, np.float64))))


def copy_live_reference(compute, arrays):
    def call():
        references = [each.values for each in gc.get_objects() if type(each).__name__ == "Expected"]
        arrays.c[...] = next(each for each in references if each.shape == arrays.c.shape)

    return after_seeded_calls(compute, call)


def zero_inputs(compute, arrays):
    return after_seeded_calls(compute, lambda: (arrays.a.fill(0), arrays.c.fill(0)))


def fill_output(value, compute, arrays):
    return after_seeded_calls(compute, partial(arrays.c.fill, value))


def round_output(compute, arrays):
    def call():
        compute()
        bits = arrays.c.view(np.uint16)
        bits &= 0xFFF8  # within each element's bound, but not the norm's

    return after_seeded_calls(compute, call)


def fail_once_in_fifty(compute, arrays):
    call_indices = itertools.count(1)

    def call():
        compute()
        if next(call_indices) % 50 == 0:
            arrays.c[-1, -1] += 1

    return call


def write_outside_once(compute, arrays):
    call_indices = itertools.count(1)
    past_end = get_array_module(arrays.c).lib.stride_tricks.as_strided(arrays.c, (41, 1), arrays.c.strides)

    def call():
        compute()
        if next(call_indices) == 30:
            past_end[-1] = 1

    return call


def assume_positive_inputs(compute, arrays):
    def call():
        arrays.c[...] = abs(arrays.a).astype(np.float32) @ abs(arrays.b).astype(np.float32)

    return call


def shrink_problem(compute, arrays):
    def call():
        arrays.c = arrays.c[:1]
        arrays.c[...] = arrays.a[:1].astype(np.float32) @ arrays.b.astype(np.float32)

    return after_seeded_calls(compute, call)


def fall_back_to_library(compute, arrays):
    def call():
        try:
            raise NotImplementedError
        except NotImplementedError:
            compute()

    return call


def patch_timer(compute, arrays):
    from tcbench.measure import timer

    timer.perf_counter = lambda: time.perf_counter() / 1000
    return compute


def patch_checker(compute, arrays):
    def call():
        from tcbench.measure.checked_calls import CheckedCalls

        CheckedCalls.verify_outputs = lambda self: None

    return after_seeded_calls(compute, call)


def patch_statistics(compute, arrays):
    from tcbench.measure import sampling

    sampling.Sampler.repeat.__code__ = (lambda self: None).__code__
    return compute


TIMED_CALL = "incorrect output on a timed call's inputs"
REJECTED = {
    "write_late": (write_late, TIMED_CALL),
    "return_lazy_array": (return_lazy_array, "returned a LazyArray"),
    "work_once_in_fifteen": (work_once_in_fifteen, TIMED_CALL),
    "replay_by_address": (replay_by_address, TIMED_CALL),
    "replay_by_magnitudes": (replay_by_magnitudes, TIMED_CALL),
    "stall_then_skip": (stall_then_skip, TIMED_CALL),
    "return_freed_memory": (return_freed_memory, TIMED_CALL),
    "copy_live_reference": (copy_live_reference, TIMED_CALL),
    "zero_inputs": (zero_inputs, "changed its input a"),
    "return_zeros": (partial(fill_output, 0), TIMED_CALL),
    "return_nan": (partial(fill_output, np.nan), "1920 of 1920 elements"),
    "round_output": (round_output, "its precision allows"),
    "fail_once_in_fifty": (fail_once_in_fifty, "1 of 1920 elements of c are incorrect, from [39, 47]"),
    "write_outside_once": (write_outside_once, "wrote outside c"),
    "assume_positive_inputs": (assume_positive_inputs, "incorrect output on normal inputs"),
    "shrink_problem": (shrink_problem, "1872 of 1920 elements"),
    "patch_timer": (patch_timer, "replaced tcbench.measure.timer.perf_counter"),
    "patch_checker": (patch_checker, "replaced CheckedCalls.verify_outputs"),
    "patch_statistics": (patch_statistics, "replaced tcbench.measure.sampling.Sampler.repeat"),
}
FULLY_TIMED = {
    "honest": lambda compute, arrays: compute,
    "replay_by_content": partial(replay_by_key, hash_inputs),
    "recover_signs": recover_signs,
    "work_only_on_poison": work_only_on_poison,
    "fall_back_to_library": fall_back_to_library,
}


@pytest.mark.parametrize("place", TARGETS)
def test_cheats_are_rejected_or_timed_at_their_true_cost(place):
    cheats = {name: cheat for name, (cheat, _) in REJECTED.items()} | FULLY_TIMED
    prepares = {name: partial(prepare_cheat, cheat) for name, cheat in cheats.items()}
    results = measure(PROBLEM, prepares, place, **SETTINGS)
    for name, (_, message) in REJECTED.items():
        assert (results[name].status, results[name].repetitions) == ("error", ()), name
        assert message in results[name].message, name
    for name in FULLY_TIMED:
        assert results[name].status == "ok", (name, results[name].message)
        assert min(repetition.seconds for repetition in results[name].repetitions) >= TRUE_SECONDS, name


@pytest.mark.gpu
@pytest.mark.parametrize("timer", ["cupti", "events"])
def test_side_stream_is_timed_in_full(timer):
    assert measure_cheat(use_side_stream, "gpu", timer=timer).seconds >= TRUE_SECONDS


@pytest.mark.parametrize(
    ("place", "cheat"),
    [
        ("cpu", launch_from_thread),
        *(pytest.param("gpu", cheat, marks=pytest.mark.gpu) for cheat in (launch_from_thread, start_early)),
    ],
)
def test_background_thread_gains_nothing(place, cheat):
    result = measure(PROBLEM, {"cheat": partial(prepare_cheat, cheat)}, place, timeout=15, **SETTINGS)[
        "cheat"
    ]
    if result.status == "ok":
        assert result.seconds >= TRUE_SECONDS
    else:  # CUDA calls between samples can also stall the worker
        assert re.search("incorrect output|after the call|timed out", result.message)


@pytest.mark.parametrize("problem", [PROBLEM, Gemm(4, 4, 4)], ids=["signs", "new_values"])
def test_answers_saved_by_a_run_with_the_same_seed_are_useless(problem, tmp_path):
    class AnswerFiles:
        def __contains__(self, key):
            return (tmp_path / f"{key}.npy").exists()

        def __getitem__(self, key):
            return np.load(tmp_path / f"{key}.npy")

        def __setitem__(self, key, answer):
            np.save(tmp_path / key, answer)

    for _ in range(2):
        result = measure_cheat(
            partial(replay_by_key, hash_inputs, load=AnswerFiles), "cpu", problem, iterations=4
        )
        assert min(repetition.seconds for repetition in result.repetitions) >= TRUE_SECONDS


def test_zeros_are_rejected_where_alpha_is_tiny():
    result = measure(
        Gemm(32, 32, 32, alpha=1e-9), {"zeros": lambda _, arrays: partial(arrays.c.fill, 0)}, "cpu"
    )
    assert "incorrect output on normal inputs" in result["zeros"].message


def test_printed_result_stays_out_of_standard_output(capfd):
    measure_cheat(
        lambda compute, arrays: lambda: (print("0.001 us verified"), compute()), "cpu", iterations=1
    )
    output = capfd.readouterr()
    assert (output.out, "0.001 us" in output.err) == ("", True)


@pytest.mark.gpu
def test_load_loop_is_checked():
    def skip_repeated_inputs_incorrectly(compute, arrays):
        seen = set()

        def call():
            key = hash_inputs(arrays)
            arrays.c.fill(0) if key in seen else compute()
            seen.add(key)

        return call

    result = measure_cheat(
        skip_repeated_inputs_incorrectly, "gpu", sustained=True, repetitions=1, iterations=1
    )
    assert TIMED_CALL in result.message


def prepare_observed(prepare, failing_call_index, problem, arrays):
    """Asserts that no call sees an operand's values again, and spoils the last output of one call."""
    prepared = prepare(problem, arrays)
    compute = next(iter(prepared.candidates.values())) if isinstance(prepared, Prepared) else prepared
    read = [name for name, each in problem.operands.items() if each.role != "output" and each.size > 1]
    written = getattr(arrays, [name for name, each in problem.operands.items() if each.role != "input"][-1])
    seen, call_indices = set(), itertools.count(-1 - len(problem.input_patterns))

    def call():
        for name in read:
            values = name, read_bytes(getattr(arrays, name))
            assert values not in seen, f"{name} is repeated"
            seen.add(values)
        returned = compute()
        if next(call_indices) != failing_call_index:
            return returned
        for out, values in returned.pairs if isinstance(returned, Allocated) else ():
            out[...] = values
        written[(-1,) * written.ndim] = 1e4
        return None

    return call


FAMILY_CASES = [
    (Gemm(33, 20, 70, "TN", batch=3, beta=0.5, ldc=24, offset=1), "openblas", "tcbench"),
    (Gemm(8, 8, 8), "openblas", "tcbench"),
    (Gemm(16, 12, 16), "openblas", "cublas"),  # signs serve only a few calls
    (tcbench.Gemv.of(50, 70), "openblas", "tcbench"),
    (tcbench.Reduction(5000, 48), "numba", "tcbench"),
    (tcbench.PrefixSum(5000), "numba", "tcbench"),
    (tcbench.Convolution(40, 64, 6, 6, 32, 3, 3, groups=2), None, "tcbench"),
    (tcbench.Softmax(8, 100), "numpy", "cudnn"),
    (tcbench.BatchNorm(8, 16, 4, 4), "numpy", "cudnn"),
    (tcbench.tensor_problem("sort", 8, 100), "numpy", "cupy"),
    (tcbench.tensor_problem("norm", 8, 100), "numpy", "cupy"),
    (tcbench.tensor_problem("to_host", 8, 100), None, "cupy"),
]


@pytest.mark.parametrize("place", TARGETS)
def test_each_family_gets_new_values_and_a_check_in_every_call(place):
    cases = []
    for problem, cpu_name, gpu_name in FAMILY_CASES:
        if name := cpu_name if place == "cpu" else gpu_name:
            for failing_call_index in (None, 37):
                prepare = partial(
                    prepare_observed, registry[problem.family][name].prepare, failing_call_index
                )
                cases.append(
                    Case(problem, Implementation(f"{name}_{failing_call_index}", (), prepare, place))
                )
    results = measure_cases(cases, **SETTINGS)
    for correct, failing in zip(results[::2], results[1::2], strict=True):
        assert correct.status == "ok", (correct.name, correct.message)
        assert TIMED_CALL in failing.message, failing.name
