"""float32 runs on fp16 tensor cores by default, so its error must be close to SGEMM's on every input."""

from itertools import product

import numpy as np
import pytest

import tcbench
from tcbench.families.gemm.problem import Gemm
from tcbench.gemm.dispatch import plan_gemm
from tcbench.gemm.precisions import SGEMM

pytestmark = pytest.mark.gpu
M, N = 520, 392
SHORT_K, LONG_K = 1000, 3000  # with LONG_K, a cluster of blocks splits each column of B


def generate_log_uniform(rng, shape, decades):
    return 10.0 ** rng.uniform(-decades, decades, shape)


def pair_large_values_with_zeros(rng, a, b, magnitude):
    a[:, 5], b[5] = magnitude, 0
    b[9], a[:, 9] = magnitude, 0
    return a, b


def generate_single_term_inputs(rng, a, b):
    """Significands just above 1 maximize the splitting error, and a single term prevents averaging."""
    a = 1 + rng.random(a.shape) / 8
    return a, (1 + rng.random(b.shape) / 8) * (np.arange(len(b))[:, None] == np.arange(N))


def insert_at_random_indices(rng, x, values):
    x.flat[rng.choice(x.size, 4 * len(values))] = values * 4
    return x


INPUTS = {
    "normal": lambda rng, a, b: (a, b),
    "tiny times huge": lambda rng, a, b: (a * 1e-30, b * 1e30),
    "tiny": lambda rng, a, b: (a * 1e-30, b),
    "huge": lambda rng, a, b: (a, b * 1e30),
    "underflow": lambda rng, a, b: (a * 1e-30, b * 1e-30),
    "overflow": lambda rng, a, b: (abs(a) * 1e30, abs(b) * 1e30),
    "scaled rows and columns": lambda rng, a, b: (
        a * generate_log_uniform(rng, (M, 1), 15),
        b * generate_log_uniform(rng, N, 15),
    ),
    "scaled along k": lambda rng, a, b: (
        a * (scales := generate_log_uniform(rng, len(b), 12)),
        b / scales[:, None],
    ),
    "log-uniform, 3 decades": lambda rng, a, b: (
        a * generate_log_uniform(rng, a.shape, 3),
        b * generate_log_uniform(rng, b.shape, 3),
    ),
    "log-uniform, 15 decades": lambda rng, a, b: (
        a * generate_log_uniform(rng, a.shape, 15),
        b * generate_log_uniform(rng, b.shape, 15),
    ),
    "positive, log-uniform": lambda rng, a, b: (
        generate_log_uniform(rng, a.shape, 4),
        generate_log_uniform(rng, b.shape, 4),
    ),
    **{
        f"1e{power} times zero": lambda rng, a, b, power=power: pair_large_values_with_zeros(
            rng, a, b, 10.0**power
        )
        for power in (3, 6, 8, 10, 20)
    },
    "1e7 times zero, no subnormal term": lambda rng, a, b: pair_large_values_with_zeros(
        rng, a + np.sign(a), b + np.sign(b), 1e7
    ),
    "one term": generate_single_term_inputs,
    "sparse": lambda rng, a, b: (a * (rng.random(a.shape) < 0.02), b * (rng.random(b.shape) < 0.02)),
    "subnormal": lambda rng, a, b: (a * 1e-40, b * 1e20),
    "some subnormal": lambda rng, a, b: (insert_at_random_indices(rng, a, [1e-42]), b),
    "inf and nan": lambda rng, a, b: (
        insert_at_random_indices(rng, a, [np.inf, -np.inf, np.nan]),
        insert_at_random_indices(rng, b, [np.inf, 0]),
    ),
}
LONG_INPUTS = {
    "positive, long and narrow": lambda rng, a, b: (rng.random((40, 100_000)), rng.random((100_000, 24))),
    "positive, long": lambda rng, a, b: (rng.random((136, 100_000)), rng.random((100_000, 120))),
    "positive, long and wide": lambda rng, a, b: (
        rng.random((1024, 100_000), "f"),
        np.ones((100_000, 1024), "f"),
    ),
}


@pytest.mark.parametrize(("name", "k"), [*product(INPUTS, (SHORT_K, LONG_K)), *product(LONG_INPUTS, [1])])
def test_error_is_at_most_twice_sgemm_error(name, k):
    import cupy

    from tcbench.common.dtypes import DataType
    from tcbench.cuda.convert import convert_array
    from tcbench.cuda.device import get_current_gpu

    def convert_to_fp64(x):
        return convert_array(x, DataType.FP32, DataType.FP64)

    rng = np.random.default_rng(0)
    inputs = (INPUTS | LONG_INPUTS)[name](rng, rng.standard_normal((M, k)), rng.standard_normal((k, N)))
    a, b = (cupy.asarray(x.astype(np.float32, copy=False)) for x in inputs)
    label = plan_gemm(Gemm(len(a), b.shape[1], len(b), "NN", precision=SGEMM).layout, get_current_gpu()).label
    assert ("simt" if "narrow" in name else "two fp16 terms") in label or not get_current_gpu().is_hopper

    expected = (convert_to_fp64(a) @ convert_to_fp64(b)).get()
    scale = (abs(convert_to_fp64(a)) @ abs(convert_to_fp64(b))).get()
    actual, sgemm = tcbench.matmul(a, b).get(), (a @ b).get()
    is_finite = np.isfinite(sgemm)
    np.testing.assert_array_equal(actual[~is_finite], sgemm[~is_finite])

    def compute_error(c):
        excess_error = np.maximum(abs(c[is_finite] - expected[is_finite]) - 2.0**-149, 0)
        return (excess_error / np.maximum(scale[is_finite], 1e-300)).max(initial=0)

    assert compute_error(actual) <= max(2 * compute_error(sgemm), 2**-21)
