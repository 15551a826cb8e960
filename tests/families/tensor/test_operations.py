"""Every tensor operation passes verification in each library, and verification rejects incorrect outputs."""

import re
import subprocess
import sys
from functools import partial
from itertools import product

import numpy as np
import pytest

from tcbench.catalog import Selection, select_cases
from tcbench.common.errors import UsageError, VerificationError
from tcbench.core.implementation import Allocated, Arrays, list_cases
from tcbench.families.tensor.implementations import prepare_numpy, prepare_torch
from tcbench.families.tensor.operations import PROBLEM_CLASS_BY_OPERATION, PROBLEM_CLASSES, tensor_problem
from tcbench.families.tensor.references import reduce_rows, scan_rows
from tcbench.families.tensor.suites import SUITES
from tcbench.measure.allocated_outputs import store_outputs
from tcbench.measure.buffers import Buffers
from tcbench.measure.verification import verify_all_outputs
from tests.support.harness import measure, measure_cases

CPU_OPERATIONS = [
    operation
    for operation, problem_class in PROBLEM_CLASS_BY_OPERATION.items()
    if problem_class.FAMILY != "TRANSFER"
]


def list_problems(operation, rows=48, columns=37):
    """Returns the problems of `operation` for every dtype and variant."""
    spec = PROBLEM_CLASS_BY_OPERATION[operation].TABLE[operation]
    columns, k = 3 if operation == "cross" else columns, 5 if operation == "topk" else 0
    return [
        tensor_problem(operation, rows, columns, dtype, variant, k)
        for dtype, variant in product(spec.dtypes, spec.variants)
        if (dtype, variant) != ("fp16", "repeated")
    ]


def wrap_with_store(call):
    def call_and_store():
        if isinstance(returned := call(), Allocated):
            store_outputs(returned, None)

    return call_and_store


def verify_problem(problem, prepare, seed=0):
    """Runs the pipeline's checks without timing, which is too slow for a thousand problems."""
    buffers = Buffers(problem)
    call = wrap_with_store(prepare(problem, Arrays(**buffers.get_arrays())))
    for pattern in (problem.timed_pattern, *problem.input_patterns):
        buffers.load(problem.generate_inputs(pattern, np, np.random.default_rng(seed)))
        buffers.stage()
        call()
        verify_all_outputs(
            buffers.read_outputs(), problem.compute_expected(pattern, np, buffers.read_inputs()), np
        )
        assert buffers.find_illegal_write() is None, problem


def make_corrupting_prepare(corrupt):
    """Returns a prepare function whose call runs the NumPy implementation, then `corrupt(arrays)`."""

    def prepare(problem, arrays):
        correct_call = wrap_with_store(prepare_numpy(problem, arrays))
        return lambda: (correct_call(), corrupt(arrays))

    return prepare


def make_substitute_prepare(function):
    return lambda problem, arrays: partial(function, arrays)


@pytest.mark.parametrize("operation", CPU_OPERATIONS)
def test_numpy_passes_verification(operation):
    for problem in list_problems(operation):
        verify_problem(problem, prepare_numpy)


@pytest.mark.parametrize("operation", PROBLEM_CLASS_BY_OPERATION)
def test_torch_passes_verification_on_cpu(operation):
    pytest.importorskip("torch")
    for problem in list_problems(operation):
        # PyTorch returns the variance of an entire fp16 tensor in FP32 only on the GPU.
        if not problem.description.startswith(("var/fp16/whole", "std/fp16/whole")):
            verify_problem(problem, prepare_torch)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1)])
def test_single_row_and_column_shapes_pass_verification(shape):
    for operation in set(CPU_OPERATIONS) - {"topk", "var", "std", "index_add"}:
        for problem in list_problems(operation, *shape):
            if problem.dtype != "fp64":
                verify_problem(problem, prepare_numpy)


@pytest.mark.parametrize("operation", CPU_OPERATIONS)
def test_single_incorrect_element_is_detected(operation):
    def corrupt(arrays):
        out = getattr(arrays, "out", None)
        out = arrays.a if out is None else out
        last = (-1,) * out.ndim
        out[last] = (
            not out[last] if out.dtype == bool else out[last] + (20 if is_random else 1 + abs(out[last]) / 8)
        )

    is_random = PROBLEM_CLASS_BY_OPERATION[operation].FAMILY == "RANDOM"
    for problem in list_problems(operation):
        with pytest.raises(VerificationError):
            verify_problem(problem, make_corrupting_prepare(corrupt))


def accumulate_in_fp16(arrays):
    arrays.out[...] = np.add.accumulate(arrays.a, axis=1)[:, -arrays.out.shape[1] :]


def compute_one_pass_variance(arrays):
    a, n = arrays.a, arrays.a.shape[1]
    arrays.out[:, 0] = ((a * a).mean(1) - a.mean(1) ** 2) * n / (n - 1)


def truncate_mantissa(arrays):
    arrays.out[...] = (arrays.a.view(np.uint32) & 0xFFFFE000).view(np.float32)


def swap_first_two(arrays):
    for array in (arrays.out, arrays.indices):
        array[:, :2] = array[:, 1::-1].copy()


def repeat_first(arrays):
    for array in (arrays.out, arrays.indices):
        array[:, 1] = array[:, 0]


def select_minimum(arrays):
    arrays.out[:, 0], arrays.indices[:, 0] = arrays.a.min(1), arrays.a.argmin(1)


def add_without_accumulation(arrays):
    arrays.out[arrays.indices] += arrays.a


def repeat_neighbours(arrays):
    arrays.out[:, 1::2] = arrays.out[:, ::2]


def fill_scaled_uniform(arrays):
    arrays.out[...] = np.random.default_rng(0).uniform(-(3**0.5), 3**0.5, arrays.out.shape)


def make_assignment(name, compute):
    return lambda arrays: getattr(arrays, name).__setitem__(..., compute(arrays))


FAULTS = {
    "fp16 sum": (("sum", 8, 500, "fp16", "innermost"), make_substitute_prepare(accumulate_in_fp16), "out"),
    "fp16 scan": (("cumsum", 8, 500, "fp16"), make_substitute_prepare(accumulate_in_fp16), "out"),
    "one-pass variance": (
        ("var", 8, 500, "fp32", "innermost"),
        make_substitute_prepare(compute_one_pass_variance),
        "out",
    ),
    "variance over n": (
        ("var", 8, 500),
        make_substitute_prepare(make_assignment("out", lambda arrays: arrays.a.var())),
        "out",
    ),
    "dropped term": (
        ("norm", 1, 2**20),
        make_substitute_prepare(make_assignment("out", lambda arrays: np.linalg.norm(arrays.a[:-1]))),
        "out",
    ),
    "early exit": (
        ("any", 1, 5000),
        make_substitute_prepare(make_assignment("out", lambda arrays: arrays.a[:-1].any())),
        "out",
    ),
    "truncation": (("to_fp16", 8, 50), make_substitute_prepare(truncate_mantissa), "out"),
    "fp32 for fp64": (
        ("exp", 8, 50, "fp64"),
        make_corrupting_prepare(make_assignment("out", lambda arrays: np.float32(arrays.out))),
        "out",
    ),
    "< for <=": (
        ("le", 8, 50),
        make_substitute_prepare(make_assignment("out", lambda arrays: arrays.a < arrays.b)),
        "out",
    ),
    "incorrect index": (
        ("max_indices", 8, 50),
        make_corrupting_prepare(make_assignment("indices", lambda arrays: arrays.indices ^ 1)),
        "indices",
    ),
    "negative index": (
        ("max_indices", 8, 50),
        make_corrupting_prepare(make_assignment("indices", lambda arrays: arrays.indices - 50)),
        "indices",
    ),
    "unsorted": (("sort", 8, 50), make_corrupting_prepare(swap_first_two), "the order"),
    "duplicate key": (("sort", 8, 50), make_corrupting_prepare(repeat_first), "indices"),
    "minimum in top k": (("topk", 8, 50, "", "", 4), make_corrupting_prepare(select_minimum), "the order"),
    "no accumulation": (
        ("index_add", 32, 5, "", "repeated"),
        make_substitute_prepare(add_without_accumulation),
        "out",
    ),
    "indices ignored": (
        ("gather", 32, 5),
        make_substitute_prepare(make_assignment("out", lambda arrays: arrays.a)),
        "out",
    ),
    "reversed output": (
        ("masked_select", 8, 50),
        make_corrupting_prepare(make_assignment("out", lambda arrays: arrays.out[::-1])),
        "out",
    ),
    "bias": (
        ("uniform", 256, 256),
        make_corrupting_prepare(make_assignment("out", lambda arrays: arrays.out * 0.97)),
        "the mean",
    ),
    "incorrect distribution": (
        ("normal", 256, 256),
        make_substitute_prepare(fill_scaled_uniform),
        "the fourth moment",
    ),
    "dependence": (
        ("bernoulli", 256, 256),
        make_corrupting_prepare(repeat_neighbours),
        "the mean product of adjacent elements",
    ),
}


@pytest.mark.parametrize(("arguments", "prepare", "check"), FAULTS.values(), ids=FAULTS)
def test_injected_fault_is_detected(arguments, prepare, check):
    verify_problem(tensor_problem(*arguments), prepare_numpy)
    with pytest.raises(VerificationError, match=f"{check} (are|is) "):
        verify_problem(tensor_problem(*arguments), prepare)


def test_irreproducible_generator_is_rejected():
    def fill_unseeded(xp, out, generator):
        np.random.default_rng().random(out=out)

    with pytest.raises(VerificationError, match="same seed"):
        tensor_problem("uniform", 8, 8).bind_call(fill_unseeded, np, [np.empty((8, 8))])


@pytest.mark.parametrize("length", [1, 2, 7, 64, 101])
def test_references_agree_with_numpy(length):
    values = np.random.default_rng(length).integers(-9, 9, (3, length)).astype(float)
    assert np.array_equal(reduce_rows(np.add, values), values.sum(1, keepdims=True))
    assert np.array_equal(scan_rows(np.add, values), values.cumsum(1))


@pytest.mark.parametrize(
    ("arguments", "bytes_per_element"),
    [
        (("copy", "fp16", "strided"), 2 * 2),
        (("copy", "fp32", "broadcast"), 4 + 4 / 16),
        (("to_fp16",), 4 + 2),
        (("to_host",), 4),
        (("cadd", "fp32", "in_place"), 3 * 4),
        (("addcmul", "fp16"), 4 * 2),
        (("fill",), 4),
        (("lt_value",), 4 + 1),
        (("tril",), 4 + 4 * 136 / 128 / 8),
        (("sum", "fp16", "outer"), 2 + 4 / 16),
        (("cumsum", "fp16"), 2 * 2),
        (("gather",), 2 * 4 + 8),
        (("masked_select", "fp32", "half"), 1 + 4),
    ],
)
def test_bytes_counts_minimum_traffic_per_element(arguments, bytes_per_element):
    operation, *rest = arguments
    assert tensor_problem(operation, 16, 64, *rest).bytes == bytes_per_element * 16 * 64


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("summ", 4, 4), "unknown tensor operation 'summ'"),
        (("sum", 0, 4), "sum: rows must be a positive integer, got 0"),
        (("sum", 4, 2.0), "columns must be a positive integer, got 2.0"),
        (("sum", 2**30, 2**30), "at most"),
        (("exp", 4, 4, "int32"), "exp: dtype must be one of fp32, fp16, fp64, got 'int32'"),
        (("sum", 4, 4, "fp32", "strided"), "variant must be one of whole, innermost, outer, got 'strided'"),
        (("topk", 4, 4), "k must be an integer from 1 to 4"),
        (("topk", 9, 4, "", "", 5), "k must be an integer from 1 to 4"),
        (("sort", 4, 4, "", "", 2), "k must be 0, got 2"),
        (("sum", 4, 4, "", "", 2), "k must be 0, got 2"),
        (("var", 4, 1, "", "innermost"), "at least 2 elements"),
        (("cross", 4, 4), "columns must be 3"),
        (("index_add", 20, 4, "", "repeated"), "multiple of 16"),
        (("index_add", 32, 4, "fp16", "repeated"), "accumulate in fp16"),
    ],
)
def test_invalid_problem_is_rejected(arguments, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        tensor_problem(*arguments)


def test_suite_has_every_operation_with_stable_names():
    problems = set(SUITES["tensor"])
    assert {getattr(problem, "operation", "copy") for problem in problems} == set(PROBLEM_CLASS_BY_OPERATION)
    names = [case.name for case in select_cases(Selection(suites=["tensor"]))]
    assert len(set(names)) == len(names)
    assert "POINTWISE/cupy/cadd/fp16/transposed/rows:8192/columns:8192/manual_time" in names
    assert "SORT/torch/topk/fp32/innermost/rows:1024/columns:4096/k:8/manual_time" in names


def test_listing_imports_neither_cupy_nor_torch():
    program = (
        "import sys, tcbench.catalog as catalog; "
        "catalog.select_cases(catalog.Selection(suites=['tensor'])); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert {"torch", "cupy"}.isdisjoint(modules.stdout.split())


def test_each_family_is_measured_within_cpu_budget():
    problems = [list_problems(list(problem_class.TABLE)[-1])[0] for problem_class in PROBLEM_CLASSES]
    problems.append(tensor_problem("copy", 8192, 8192))
    cases = [
        case for problem in problems for case in list_cases(problem) if case.implementation.name == "numpy"
    ]
    *small, large = measure_cases(cases)
    assert [(result.status, result.message) for result in small] == [("ok", "")] * (len(PROBLEM_CLASSES) - 1)
    assert [result.case.problem.family for result in small if "items_per_second" in result.counters] == [
        "SORT"
    ]
    assert "over the CPU budget" in large.message


@pytest.mark.gpu
@pytest.mark.parametrize("shard_index", range(8))
def test_gpu_implementations_pass_verification(shard_index):
    """Covers each dtype and variant but not every pair, because CuPy compiles a kernel per pair."""
    problems = []
    for operation in list(PROBLEM_CLASS_BY_OPERATION)[shard_index::8]:
        first, *others = list_problems(operation)
        is_pointwise = PROBLEM_CLASS_BY_OPERATION[operation].FAMILY == "POINTWISE" and operation not in (
            "cadd",
            "fill",
            "addr",
        )
        problems += [first, *(p for p in others if p.variant == first.variant or not is_pointwise)]
    cases = [
        case for problem in problems for case in list_cases(problem) if case.implementation.place == "gpu"
    ]
    results = measure_cases(cases, repetitions=1)
    failed = [result for result in results if result.status != "ok" and "PyTorch" not in result.message]
    assert [f"{result.name}: {result.message}" for result in failed] == []


@pytest.mark.gpu
@pytest.mark.parametrize("memory", ["pinned", "pageable"])
def test_host_operands_are_checked_for_illegal_writes(memory):
    def write_past_end(arrays):
        arrays.a.get(out=arrays.out)
        np.lib.stride_tricks.as_strided(arrays.out, (9, 1), arrays.out.strides)[-1] = 0

    def prepare_correct(problem, arrays):
        import cupy

        memory_type = cupy.cuda.runtime.pointerGetAttributes(arrays.out.ctypes.data).type
        assert (memory_type == cupy.cuda.runtime.memoryTypeHost) == (memory == "pinned")
        return lambda: arrays.a.get(out=arrays.out)

    prepare_functions = {
        "correct": prepare_correct,
        "no_op": make_substitute_prepare(lambda arrays: None),
        "past_end": make_substitute_prepare(write_past_end),
    }
    results = measure(tensor_problem("to_host", 8, 8, variant=memory), prepare_functions, "gpu")
    assert (results["correct"].message, results["correct"].roofline_seconds) == ("", None)
    assert "64 of 64 elements of out are" in results["no_op"].message
    assert results["past_end"].message == "wrote outside out"
