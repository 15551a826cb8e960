"""Sign changes preserve correct answers, and the GPU applies and checks them as the host does."""

import random

import numpy as np
import pytest

import tcbench
from tcbench.core.problem import Expected
from tcbench.families.gemm.problem import Gemm
from tcbench.gemm.precisions import BF16GEMM, DGEMM, FP8GEMM, HGEMM_FP32_OUT, INT8GEMM
from tcbench.measure.buffers import GUARD_BYTES, Buffers
from tcbench.measure.signs import KEY_BYTES, count_calls_per_reference

PROBLEMS = [
    *(Gemm(70, 300, 65, trans, lda=80, ldc=301, offset=3) for trans in ("NN", "NT", "TN", "TT")),
    *(Gemm(9, 5, 7, "TN", 70, precision, beta=2) for precision in (INT8GEMM, FP8GEMM, DGEMM, BF16GEMM)),
    *(Gemm(*sizes, batch=batch, ldc=4) for sizes in ((1, 3, 90), (90, 1, 3), (1, 1, 1)) for batch in (1, 3)),
    Gemm(3, 9000, 2, precision=HGEMM_FP32_OUT),
    Gemm(5000, 3, 2),
    *(tcbench.Gemv.of(30, 70, trans) for trans in "NT"),
    *(
        kind(10_000, length, offset=1)
        for kind in (tcbench.Reduction, tcbench.PrefixSum)
        for length in (0, 1, 48)
    ),
    *(
        tcbench.Convolution(n, 12, 5, 4, 24, 3, 1, groups=groups, direction=direction, layout=layout)
        for n, groups in ((1, 1), (3, 4), (2, 12))
        for direction in ("forward", "data_gradient", "weight_gradient")
        for layout in ("NHWC", "NCHW")
    ),
]
KEYS = [random.Random(seed).getrandbits(8 * KEY_BYTES) for seed in range(4)]
with_each_problem = pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.description)


def load_normal_values(buffers, problem):
    values = problem.generate_inputs("normal", np, np.random.default_rng(0))
    buffers.load({name: buffers.xp.asarray(each) for name, each in values.items()})


def compute_reference(problem, arrays):
    inputs = {
        name: arrays[name].astype(np.float64) for name, o in problem.operands.items() if o.role != "output"
    }
    ((name, expected),) = problem.compute_expected("normal", np, inputs).items()
    return name, expected


@with_each_problem
def test_signs_change_the_inputs_and_commute_with_the_reference(problem):
    buffers = Buffers(problem)
    load_normal_values(buffers, problem)
    buffers.stage()
    arrays = buffers.get_arrays()
    name, expected = compute_reference(problem, arrays)
    staged = set()
    for key in (*KEYS, 0):
        buffers.stage(key)
        staged.add(b"".join(array.tobytes() for array in arrays.values()))
        arrays[name][...] = compute_reference(problem, arrays)[1].values
        assert (abs(buffers.read_outputs()[name] - expected.values) <= expected.element_bound).all()
        assert buffers.find_illegal_write() is None
    assert len(staged) == 1 + len(KEYS) or count_calls_per_reference(problem) == 1


@pytest.mark.parametrize(
    ("problem", "call_count"),
    [
        (Gemm(4096, 4096, 4096), 2**50),
        (Gemm(16, 16, 16), 32),
        (Gemm(4096, 8, 8), 1),
        (tcbench.Reduction(2**20, 16), 2**20),
        (tcbench.Reduction(2**20), 1),
        (tcbench.Softmax(8, 100), 1),
    ],
)
def test_reference_serves_only_as_many_calls_as_signs_keep_distinct(problem, call_count):
    assert count_calls_per_reference(problem) == call_count


@pytest.mark.gpu
@with_each_problem
def test_gpu_stages_as_the_host_does_and_sees_any_changed_element(problem):
    import cupy

    from tcbench.measure.device_buffers import DeviceBuffers

    host, device = Buffers(problem), DeviceBuffers(problem)
    for buffers in (host, device):
        load_normal_values(buffers, problem)
        buffers.stage()
    arrays, generator = host.get_arrays(), np.random.default_rng(0)
    name, reference = compute_reference(problem, arrays)
    bound = (
        reference.element_bound
        if np.isscalar(reference.element_bound)
        else cupy.asarray(reference.element_bound)
    )
    expected = device.arrange_expected(
        {name: Expected(cupy.asarray(reference.values), bound, reference.norm_bound)}
    )

    def check_host_storage():
        for each, storage in host.storage.items():
            device.storage[each].set(storage)
        assert device.capture(False, expected) is None
        return device.read_verdict()

    for key in KEYS:
        host.stage(key)
        device.stage(key)
        for each, storage in host.storage.items():
            assert np.array_equal(device.storage[each].get(), storage), each
        arrays[name][...] = compute_reference(problem, arrays)[1].values
        assert check_host_storage()
        for each, storage in host.storage.items():
            operand = problem.operands[each]
            size, start = operand.data_type.size, GUARD_BYTES // operand.data_type.size
            end = start + operand.span
            after_first_row = start + operand.offset + operand.shape[-1]
            for index in (0, start - 1, after_first_row, end - 1, end, generator.integers(start, end)):
                data_type = storage[index * size : (index + 1) * size]
                original = data_type.copy()
                data_type[...] = 0x77
                assert not check_host_storage() or (original == 0x77).all(), (each, index)
                data_type[...] = original
