from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tcbench
from tcbench.common.errors import Unsupported, UsageError
from tcbench.core.implementation import list_cases
from tcbench.cuda.device import Gpu
from tcbench.families.gemm.gemv.problem import Gemv
from tcbench.families.gemm.problem import Gemm
from tcbench.gemm.gemv import planner
from tcbench.gemm.gemv.config import GemvConfig, MatrixStorage, select_gemv_config
from tcbench.gemm.layout import Binding
from tcbench.gemm.precisions import BF16GEMM, DGEMM, HGEMM, INT8GEMM, SGEMM

H100 = Gpu("H100", 90, 132, 50 * 2**20, 227 * 1024)
T4 = Gpu("T4", 75, 40, 4 * 2**20, 64 * 1024)

parametrize_trans_and_precision = pytest.mark.parametrize(
    ("trans", "precision"),
    [
        pytest.param(trans, precision, id=f"{trans}-{precision.input}")
        for trans in "NT"
        for precision in (HGEMM, SGEMM)
    ],
)


def select_config(problem, gpu=H100):
    storage = MatrixStorage.from_layout(problem.layout)
    return select_gemv_config(storage, gpu), storage


def get_case_names(problem):
    return {case.implementation.name: case.name for case in list_cases(problem)}


def test_case_names_contain_stored_shape():
    assert get_case_names(Gemv.of(4096, 8192, "T"))["tcbench"] == "HGEMV/tcbench/T/M:4096/N:8192/manual_time"
    assert (
        get_case_names(Gemv.of(3, 5, precision=SGEMM, alpha=1.5, beta=2, lda=7, offset=1))["cublas"]
        == "SGEMV/cublas/N/alpha=1.5/beta=2/M:3/N:5/lda:7/offset:1/manual_time"
    )


def test_only_fp16_has_padded_implementations():
    common_names = {"tcbench", "cublas", "cublas_best", "openblas"}
    assert get_case_names(Gemv.of(8, 8, precision=SGEMM)).keys() == common_names
    assert get_case_names(Gemv.of(8, 8)).keys() == common_names | {"cublas_padded", "wmma_naive_padded"}


def test_transposition_swaps_vector_lengths_and_preserves_storage():
    untransposed, transposed = (Gemv.of(3, 5, trans, lda=8) for trans in "NT")
    assert [operand.shape for operand in untransposed.operands.values()] == [(3, 5), (5, 1), (3, 1)]
    assert [operand.shape for operand in transposed.operands.values()] == [(5, 3), (3, 1), (5, 1)]
    assert (untransposed.operands["a"].strides, transposed.operands["a"].strides) == ((8, 1), (1, 8))
    assert (untransposed.flops, untransposed.bytes) == (transposed.flops, transposed.bytes) == (30, 46)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 0}, "N must be"),
        ({"m": 0, "trans": "T"}, "M must be"),
        ({"trans": "NT"}, "N or T"),
        ({"lda": 4}, "lda is 4"),
        ({"precision": DGEMM}, "precision"),
    ],
)
def test_invalid_problem_error_names_parameter(arguments, message):
    with pytest.raises(UsageError, match=message):
        Gemv.of(**{"m": 3, "n": 5} | arguments)


def test_planner_accepts_only_supported_layouts():
    column = Gemm(64, 1, 64).layout
    assert planner.supports_gemv(Gemm(64, 1, 64, "TN", batch=3, precision=BF16GEMM, ldb=5, ldc=2).layout)
    assert planner.supports_gemv(Gemm(1, 64, 64, precision=DGEMM).layout.transposed)
    for layout in (
        Gemm(64, 2, 64).layout,
        Gemm(64, 1, 64, precision=INT8GEMM).layout,
        Gemm(64, 1, 64, batch=65536).layout,
        replace(column, a=replace(column.a, row_stride=128, column_stride=2)),
    ):
        assert not planner.supports_gemv(layout)
        with pytest.raises(Unsupported):
            planner.plan_gemv(layout, H100)


def test_plan_rejects_invalid_config_and_binding():
    with pytest.raises(Unsupported, match="is invalid for"):
        planner.plan_gemv(Gemv.of(64, 65).layout, H100, GemvConfig(packet_size=8, lane_count=8, unroll=1))
    with pytest.raises(ValueError, match="reads_c"):
        planner.plan_gemv(Gemv.of(64, 64).layout, H100).launch(Binding(16, 16, 16, beta=1))


_SIZES = st.integers(0, 31).flatmap(lambda bits: st.integers(max(1, 2**bits // 2), max(1, 2**bits - 1)))


@given(
    m=_SIZES,
    k=_SIZES,
    trans=st.sampled_from(["NN", "TN"]),
    batch=st.sampled_from([1, 1, 3, 5000]),
    precision=st.sampled_from([HGEMM, SGEMM, DGEMM]),
    padding=st.integers(0, 8),
    x_stride=st.sampled_from([1, 1, 3]),
    offset=st.sampled_from([0, 0, 1, 4]),
    gpu=st.sampled_from([H100, T4]),
)
def test_selected_config_is_always_valid(m, k, trans, batch, precision, padding, x_stride, offset, gpu):
    lda = (k if trans == "NN" else m) + padding
    config, storage = select_config(
        Gemm(m, 1, k, trans, batch, precision, lda=lda, ldb=x_stride, offset=offset), gpu
    )
    assert config.is_valid(storage, gpu)
    assert 1 <= config.count_tiles(storage) < 2**31


@parametrize_trans_and_precision
@pytest.mark.parametrize("size", [16, 48, 100, 256, 501, 1024, 1025])
def test_small_matrix_uses_one_launch_and_one_step(size, trans, precision):
    config, storage = select_config(Gemv.of(size, size, trans, precision))
    assert (config.count_steps(storage), config.has_second_launch) == (1, False)


@parametrize_trans_and_precision
@pytest.mark.parametrize("gpu", [H100, T4], ids=lambda gpu: gpu.name)
@pytest.mark.parametrize(
    "shape", [(4096, 4096), (25600, 25600), (500000, 16), (16, 500000), (4095, 4097), (768, 50257)], ids=str
)
def test_large_matrix_uses_all_sms_and_16_byte_loads(shape, gpu, trans, precision):
    config, storage = select_config(Gemv.of(*shape, trans, precision), gpu)
    assert config.packet_size * storage.element_bytes == 16
    assert config.count_tiles(storage) * config.split_count >= gpu.sm_count


def test_split_k_uses_cluster_when_sufficient():
    square, tall = Gemv.of(4096, 4096, "T"), Gemv.of(1000000, 128, "T")
    assert select_config(square)[0].is_clustered
    assert not select_config(square, T4)[0].is_clustered
    assert [kernel.entry for kernel in planner.plan_gemv(tall.layout, H100).kernels] == [
        "weighted_rows",
        "add_partials",
    ]


@pytest.mark.parametrize("problem", [Gemv.of(100, 2000000, "N"), Gemv.of(15000, 8000, "T")], ids=["N", "T"])
def test_very_large_matrix_uses_many_waves_instead_of_wide_cluster(problem):
    config, storage = select_config(problem)
    assert config.has_second_launch
    assert config.count_tiles(storage) * config.split_count >= 4 * H100.sm_count * config.blocks_per_sm


def test_openblas_passes_verification():
    problems = [
        Gemv.of(m, n, trans, precision, **options)
        for m, n in [(1, 1), (1, 37), (37, 1), (33, 70)]
        for trans in "NT"
        for precision in (HGEMM, SGEMM)
        for options in ({}, {"alpha": 1.5, "beta": -2, "lda": n + 3, "offset": 1})
    ]
    results = tcbench.run("openblas", problems=problems, baseline=False, repetitions=1)
    assert len(results) == len(problems)
    assert [(result.name, result.message) for result in results if result.status != "ok"] == []
