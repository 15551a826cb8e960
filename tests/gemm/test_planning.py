"""Tests of GEMM planning, from array views to plans. They need no GPU."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from tcbench.common.dtypes import DataType
from tcbench.cuda.views import View, has_overlap
from tcbench.families.gemm.problem import TRANSPOSITIONS, Gemm
from tcbench.gemm import signature
from tcbench.gemm.dispatch import plan_gemm
from tcbench.gemm.hopper.launch import build_divisor
from tcbench.gemm.packing import compute_packing
from tcbench.gemm.precisions import BASE_PRECISIONS, DGEMM, HGEMM, INT8GEMM, SGEMM, TF32GEMM
from tests.support.harness import H100

deterministic = settings(derandomize=True, max_examples=150, deadline=None, database=None)
SIZES = st.one_of(st.integers(1, 70), st.integers(1, 20_000))
GEMMS = st.builds(
    Gemm,
    *(
        SIZES,
        SIZES,
        SIZES,
        st.sampled_from(TRANSPOSITIONS),
        st.sampled_from([1, 1, 7]),
        st.sampled_from(BASE_PRECISIONS),
    ),
    offset=st.sampled_from([0, 0, 1]),
)


def make_view(array):
    return View(DataType.FP64, array.shape, array.strides, array.ctypes.data % 16)


@deterministic
@given(
    mutually_broadcastable_shapes(signature="(m?,k),(k,n?)->(m?,n?)", max_dims=3, max_side=3), st.booleans()
)
def test_broadcast_launches_match_numpy_matmul(shapes, is_reversed):
    a, b = (np.arange(np.prod(shape), dtype=float).reshape(shape) for shape in shapes.input_shapes)
    a, c = a[::-1] if is_reversed else a, np.zeros(shapes.result_shape)
    product = signature.describe_product(DGEMM, make_view(a), make_view(b), make_view(c), reads_c=False)

    def view_matrices(array, matrix, offset):
        start = np.lib.stride_tricks.as_strided(array, (2,), (offset,))[1:]
        strides = np.array([matrix.batch_stride, matrix.row_stride, matrix.column_stride]) * 8
        return np.lib.stride_tricks.as_strided(start, (layout.batch, matrix.rows, matrix.columns), strides)

    layout = product.layout
    for offsets in product.offsets:
        x, y, z = map(view_matrices, (a, b, c), (layout.a, layout.b, layout.c), offsets)
        z += x @ y
    np.testing.assert_array_equal(c, a @ b)


@deterministic
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-9, 9)), max_size=4))
def test_internal_overlap_matches_enumeration(axes):
    shape, strides = tuple(size for size, _ in axes), tuple(8 * step for _, step in axes)
    offsets = [np.dot(index, strides) for index in np.ndindex(shape)]
    assert signature.has_internal_overlap(View(DataType.FP64, shape, strides)) == (
        len(set(offsets)) < len(offsets)
    )


def test_sliding_windows_are_rejected_as_out():
    a, c = make_view(np.zeros((8, 8))), make_view(np.lib.stride_tricks.sliding_window_view(np.zeros(15), 8))
    with pytest.raises(ValueError, match="elements of out must not overlap"):
        signature.describe_product(DGEMM, a, a, c, reads_c=False)


def test_column_blocks_do_not_overlap_but_shifted_views_do():
    x = np.zeros((8, 8))

    def has_shared_bytes(first, second):
        return has_overlap(make_view(first), first.ctypes.data, make_view(second), second.ctypes.data)

    assert not has_shared_bytes(x[:, :4], x[:, 4:])
    assert has_shared_bytes(x[:, :5], x[:, 4:])


@deterministic
@given(GEMMS, st.sampled_from([75, 80, 90]), st.sampled_from([16, 114, 132]))
def test_every_gemm_has_a_plan(gemm, capability, sm_count):
    plan = plan_gemm(gemm.layout, replace(H100, capability=capability, sm_count=sm_count))
    assert plan.kernels
    assert capability == 90 or "wgmma" not in plan.label


@deterministic
@given(GEMMS, st.booleans())
def test_packing_aligns_both_operands_and_is_idempotent(gemm, k_major_only):
    aligned = compute_packing(gemm.layout, k_major_only).layout
    for matrix in (aligned.a, aligned.b):
        assert min(matrix.row_stride, matrix.column_stride) == 1
        assert max(matrix.row_stride, matrix.column_stride) * matrix.data_type.size % 16 == 0
    assert not k_major_only or (aligned.a_is_k_major and aligned.b_is_k_major)
    assert not compute_packing(aligned, k_major_only).copies


@deterministic
@given(st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
def test_division_by_multiplication_is_exact(value, dividend):
    _, multiplier, shift = build_divisor(value)
    assert multiplier < 2**32
    assert dividend * multiplier >> shift == dividend // value


@pytest.mark.parametrize(
    ("gemm", "expected_label"),
    [
        (Gemm(5000, 6000, 7000), "wgmma"),
        (Gemm(5000, 6000, 7001), "packs both operands"),
        (Gemm(5000, 6001, 7000, "NN"), "packs one operand"),
        (Gemm(5008, 6000, 7008, "NN", precision=INT8GEMM), "packs one operand"),
        (Gemm(48, 40, 300_000), "split-K"),
        (Gemm(5, 6, 7, batch=10_000), "tiny_batch"),
        (Gemm(3000, 3000, 3000, precision=SGEMM), "two fp16 terms"),
        (Gemm(1, 5000, 5000, precision=HGEMM), "row_dots"),
        (Gemm(50, 70, 90, precision=SGEMM), "simt 8x8x64"),
        (Gemm(150, 170, 9000, precision=SGEMM), "two fp16 terms"),
        (Gemm(50, 70, 9000, precision=SGEMM), "simt 16x16x64, split-K"),
        (Gemm(64, 96, 9000, precision=DGEMM), "mma_sync 32x32x16, 4 stages, split-K"),
        (Gemm(64, 96, 9000, "TN", precision=TF32GEMM), "mma_sync"),
        (Gemm(64, 96, 9000, "NT", precision=TF32GEMM), "wgmma"),
        (Gemm(100, 70, 90, batch=1000, precision=SGEMM), "simt"),
        (Gemm(52, 72, 92, "NN", precision=TF32GEMM), "mma_sync 32x32"),
        (Gemm(52, 72, 92, "NT", precision=TF32GEMM), "wgmma"),
        (Gemm(3000, 3000, 3000, "NN", precision=TF32GEMM), "wgmma"),
        (Gemm(51, 71, 91, precision=DGEMM), "simt"),
    ],
)
def test_dispatch_selects_expected_kernel(gemm, expected_label):
    assert expected_label in plan_gemm(gemm.layout, H100).label


@pytest.mark.parametrize("trans", TRANSPOSITIONS)
@pytest.mark.parametrize("size", [100, 3000])
def test_aligned_fp64_uses_one_launch(size, trans):
    assert len(plan_gemm(Gemm(size, size, size, trans, precision=DGEMM).layout, H100).kernels) == 1


@pytest.mark.parametrize("gpu", [H100, replace(H100, capability=86, shared_bytes_per_block=99 * 1024)])
@pytest.mark.parametrize("precision", [SGEMM, DGEMM], ids=lambda precision: precision.family)
def test_split_k_requires_small_output_and_has_no_empty_splits(precision, gpu):
    def get_split_count(m, n, k):
        label = plan_gemm(Gemm(m, n, k, precision=precision).layout, gpu).label
        return int(match[1]) if (match := re.search(r"split-K (\d+) in two passes", label)) else 1

    assert all(1 < get_split_count(9, 24, k) <= k // 64 for k in (384, 447, 449, 5000, 10**7))
    assert get_split_count(4096, 4096, 10**6) == 1


def test_description_includes_all_non_default_fields():
    gemm = Gemm(2, 3, 4, "TN", 5, alpha=1.5, beta=-1, lda=8, ldb=3, offset=1)
    assert gemm.description == "TN/alpha=1.5/beta=-1/M:2/N:3/K:4/batch:5/lda:8/offset:1"
