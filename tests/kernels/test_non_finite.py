"""Inf and NaN appear exactly where the reference has them, in every kernel that pads or merges."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest

from tcbench.convolution import dispatch
from tcbench.convolution.group_repair import describe_axes
from tcbench.cuda.device import get_current_gpu
from tcbench.families.convolution.array_convolution import convolve
from tcbench.families.convolution.problem import Convolution
from tcbench.families.gemm.problem import Gemm
from tcbench.gemm import ladder
from tcbench.gemm.dispatch import plan_gemm
from tcbench.gemm.layout import Binding
from tcbench.gemm.precisions import BF16GEMM, DGEMM, FP8GEMM, SGEMM, TF32GEMM
from tests.support.harness import H100

GROUPED = Convolution(8, 64, 27, 29, 128, 3, 3, padding=(1, 1), groups=16)
# Values: the problem, a substring of its label on an H100, and whether the group repair kernel follows.
CONVOLUTIONS = {
    "merged_direct": (GROUPED, "merges 4 groups, direct", True),
    "merged_flipped": (replace(GROUPED, r=5, s=2, flipped=True, precision="bf16"), "merges", True),
    "merged_strided": (replace(GROUPED, r=5, stride=(2, 2)), "merges 16 groups, implicit GEMM", True),
    "merged_dilated": (replace(GROUPED, c=96, dilation=(2, 1)), "merges 8 groups, implicit GEMM", True),
    "merged_pointwise": (Convolution(40, 96, 7, 7, 128, 1, 1, groups=8), "merges 4 groups, wgmma", True),
    "merged_unfolded": (replace(GROUPED, c=15, k=9, groups=3, dilation=(2, 2)), "groups, unfolds", True),
    "implicit_tiny": (replace(GROUPED, n=1, h=7, groups=8), "implicit GEMM", True),
    "implicit_partial_tile": (replace(GROUPED, c=216, k=120, groups=3), "implicit GEMM", True),
    "implicit_full_tile": (replace(GROUPED, c=128, groups=2), "implicit GEMM", False),
    "implicit_packed": (replace(GROUPED, c=150, k=160, groups=2), "packs", False),
    "pointwise": (replace(GROUPED, c=144, r=1, s=1, padding=(0, 0), groups=2), "wgmma", False),
    "direct": (replace(GROUPED, c=3, groups=1), "direct", False),
    "direct_grouped": (replace(GROUPED, c=60, k=72, groups=3), "direct", False),
    "depthwise": (replace(GROUPED, k=64, groups=64), "depthwise", False),
    "unfolded": (replace(GROUPED, c=3, groups=1, dilation=(2, 2)), "unfolds", False),
    "unfolded_grouped": (replace(GROUPED, c=70, k=16, groups=2, stride=(9, 1)), "unfolds", False),
}
# Values: the problem and a substring of its label on an H100.
GEMMS = {
    "wgmma_padded_rows": (Gemm(200, 136, 75, "NT", lda=80, ldb=80), "wgmma"),
    "wgmma_transposed": (Gemm(200, 136, 75, "TN", precision=BF16GEMM), "wgmma"),
    "packed": (Gemm(333, 411, 515, "NN", offset=1), "packs both"),
    "packed_batch": (Gemm(133, 141, 77, "NT", batch=3), "packs both"),
    "fp8": (Gemm(133, 141, 77, "NN", precision=FP8GEMM), "packs both"),
    "tf32": (Gemm(333, 411, 515, "NN", precision=TF32GEMM), "wgmma"),
    "split_fp32": (Gemm(520, 392, 1001, "NN", precision=SGEMM), "two fp16 terms"),
    "simt": (Gemm(37, 45, 29, "NN", precision=SGEMM), "simt"),
    "mma_sync": (Gemm(333, 411, 131, "TN", precision=DGEMM), "mma_sync"),
    "split_k": (Gemm(17, 9, 30_001), "split-K"),
    "tiny_batch": (Gemm(5, 7, 3, "NN", batch=1001, offset=1), "tiny_batch"),
    "tiny_batch_realigned": (Gemm(33, 65, 31, "TT", batch=301), "tiny_batch"),
    "gemv_rows": (Gemm(1001, 1, 515, "NN", offset=1), "row"),
    "gemv_columns": (Gemm(1001, 1, 515, "TN", offset=1), "weighted"),
}


def generate_values(shape, seed, has_non_finite):
    """Returns small integers, optionally with Inf and NaN at both ends and at a few random indices."""
    rng = np.random.default_rng(seed)
    values = rng.integers(-2, 3, shape).astype(np.float64)
    if has_non_finite:
        indices = [0, values.size - 1, *rng.integers(values.size, size=3)]
        values.flat[indices] = np.resize([np.inf, -np.inf, np.nan], len(indices))
    return values


def launch_plan(plan, problem, inputs, output_name):
    """Returns the output. All memory outside the inputs is NaN, so reads of padding are detected too."""
    import cupy

    buffers, addresses = [], []
    for name in (*inputs, output_name):
        operand = problem.operands[name]
        dtype = operand.data_type.dtype
        storage = np.full(operand.span + 64, np.nan, dtype)
        strides = [stride * dtype.itemsize for stride in operand.strides]
        view = np.ndarray(operand.shape, dtype, storage, operand.offset * dtype.itemsize, strides)
        if name in inputs:
            view[...] = inputs[name]
        buffers.append(cupy.asarray(storage.view(np.uint8)))
        addresses.append(buffers[-1].data.ptr + operand.offset * dtype.itemsize)
    plan.launch(Binding(*addresses))
    storage.view(np.uint8)[...] = buffers[-1].get()  # the output is the last operand
    return view


def assert_matches_reference(actual, expected, label):
    assert 0 < np.isfinite(expected).sum() < expected.size, "the inputs must give both kinds of output"
    rounded = expected.astype(actual.dtype).astype(np.float64)
    actual = actual.astype(np.float64)
    mismatches = np.argwhere((actual != rounded) & ~(np.isnan(actual) & np.isnan(rounded)))
    examples = [(index.tolist(), actual[*index], rounded[*index]) for index in mismatches[:8]]
    assert not examples, f"{label}: {len(mismatches)} mismatches, as (index, actual, expected): {examples}"


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_only_convolutions_that_mix_groups_are_repaired(name):
    problem, label, is_repaired = CONVOLUTIONS[name]
    plan = dispatch.plan_convolution(problem.kernel_layout, H100)
    assert label in plan.label
    assert [kernel.entry for kernel in plan.kernels].count("repair_groups") == is_repaired


@pytest.mark.parametrize("name", GEMMS)
def test_gemm_cases_select_their_kernels(name):
    problem, label = GEMMS[name]
    assert label in plan_gemm(problem.layout, H100).label


def test_sampled_windows_cover_the_windows_between_them():
    for height, taps, stride, dilation in product(range(13, 20), range(1, 8), (1, 2, 3), (1, 2)):
        problem = Convolution(1, 2, height, 1, 2, taps, 1, stride=(stride, 1), dilation=(dilation, 1))
        rows, _ = describe_axes(problem)
        windows = [{output * stride + tap * dilation for tap in range(taps)} for output in range(problem.p)]
        samples = [min(index * rows.sample_step, problem.p - 1) for index in range(rows.sample_count)]
        assert (samples[-1], len(set(samples))) == (problem.p - 1, len(samples))
        for first, last in pairwise(samples):
            assert set().union(*windows[first:last]) <= windows[first] | windows[last], problem


@pytest.mark.gpu
@pytest.mark.parametrize("non_finite_location", ["x", "w", "first_channel"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_matches_the_reference(name, non_finite_location):
    problem = CONVOLUTIONS[name][0]
    inputs = {
        operand: generate_values(problem.operands[operand].shape, seed, operand == non_finite_location)
        for seed, operand in enumerate("xw")
    }
    if non_finite_location == "first_channel":
        # The first channel of the last group, so that adjacent samples repair concurrently.
        inputs["x"][:, -problem.group_channels, :3] = np.inf
    plan = dispatch.plan_convolution(problem.kernel_layout, get_current_gpu())
    with np.errstate(invalid="ignore"):
        expected = convolve(problem, np, inputs)
    assert_matches_reference(launch_plan(plan, problem, inputs, "y"), expected, plan.label)


def check_gemm(planner, problem):
    # In a matrix-vector product, one non-finite value of the vector would reach every output.
    inputs = {
        name: generate_values(problem.operands[name].shape, seed, name == "a" or problem.n > 1)
        for seed, name in enumerate("ab")
    }
    dtype = problem.precision.input.dtype  # float8 has no Inf, and converts it to NaN
    plan = planner(problem.layout, get_current_gpu())
    with np.errstate(invalid="ignore"):
        inputs = {name: values.astype(dtype).astype(np.float64) for name, values in inputs.items()}
        expected = inputs["a"] @ inputs["b"]
    assert_matches_reference(launch_plan(plan, problem, inputs, "c"), expected, plan.label)


@pytest.mark.gpu
@pytest.mark.parametrize("name", GEMMS)
def test_gemm_matches_the_reference(name):
    check_gemm(plan_gemm, GEMMS[name][0])


@pytest.mark.gpu
@pytest.mark.parametrize("planner", [ladder.plan_wmma_naive, ladder.plan_wmma_shared, ladder.mma_sync])
@pytest.mark.parametrize("name", ["wgmma_padded_rows", "packed"])
def test_wmma_and_mma_sync_match_the_reference(name, planner):
    check_gemm(planner, GEMMS[name][0])
