"""Shapes from other tools' logs."""

import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tcbench
from tcbench.core.line_tally import MAX_MESSAGES, LineTally
from tcbench.core.text_files import MAX_LINE_LENGTH
from tcbench.shape_files.logs import LogParser
from tcbench.shape_files.reader import MAX_LOG_BYTES
from tests.support.harness import QUICK
from tests.support.shape_listing import SAMPLES, format_problem_names, get_error, list_problems, write_shapes

BF16, BATCHED = "BF16GEMM/NT/M:24/N:2816/K:1152", "HGEMM/NN/M:200/N:64/K:96/batch:12"
EXPECTED_GEMMS = {
    "tunableop_results.csv": ({BF16, "SGEMM/TN/M:880/N:640/K:56", BATCHED}, "read 3 of 5 lines, skipped 2"),
    "blas_bench_commands.log": ({BF16, "SGEMM/TN/beta=1/M:880/N:640/K:56", BATCHED}, "read 3 of 4 lines"),
    "cublaslt.log": ({BF16, "TF32GEMM/TN/M:880/N:640/K:56"}, "read 2 of 3 lines, skipped 1"),
}
ROCBLAS = "./rocblas-bench -m 2 -n 3 -k 5"
HIPBLASLT = "hipblaslt-bench -m 2 -n 3 -k 5"
SIZES = "M:3/N:2/K:5"
LAYER = "NCHW/N:100/C:3/H:32/W:32/K:32/R:3/S:3"


def make_trace(a="rows=2 cols=5", b="rows=5 cols=3", common="", compute="", beta="0", address="0X7F00"):
    sizes = {"A": a, "B": b, "C": "rows=2 cols=3", "D": "rows=2 cols=3"}
    matrices = " ".join(f"{x}={address} {x}desc=[type=R_16F {size}{common}]" for x, size in sizes.items())
    return (
        f"[cublasLt][1][Trace][cublasLtHSHMatmul] {matrices} "
        f"computeDesc=[computeType=COMPUTE_32F scaleType=R_32F{compute}] beta={beta} stream={address}\n"
    )


@pytest.mark.parametrize("flags", [[], ["--column-major"]])
@pytest.mark.parametrize("name", EXPECTED_GEMMS)
def test_gemm_log_is_converted_from_column_major_once(capsys, name, flags):
    names, errors = list_problems(capsys, SAMPLES / name, *flags)
    expected_names, summary = EXPECTED_GEMMS[name]
    assert names == expected_names
    assert summary in errors
    assert "warning" not in errors


def test_miopen_log_lists_each_commands_direction_precision_and_layout(capsys):
    names, errors = list_problems(capsys, SAMPLES / "miopen_commands.log")
    assert names == {
        "CONV/forward/bf16/NHWC/N:6/C:48/H:36/W:36/K:96/R:3/S:3/pad:1",
        "CONV/weight_gradient/fp32/NCHW/N:6/C:48/H:36/W:36/K:96/R:1/S:1/stride:2",
    }
    assert errors.endswith("read 2 of 2 lines, skipped 0; distinct shapes: 2\n")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (ROCBLAS, f"SGEMM/NN/{SIZES}"),
        (HIPBLASLT, f"HGEMM/NN/{SIZES}"),
        (f"{ROCBLAS} -r d --alpha -2 --transposeA=C 2>&1 | tee -a out", f"DGEMM/NT/alpha=-2/{SIZES}"),
        (f"{ROCBLAS} -f gemm --math_mode 1 --batch_count 4 # -m 9", f"TF32GEMM/NN/{SIZES}"),
        (f"{HIPBLASLT} \\\n  --transB 'T' \\\n  --d_type f32_r\n", f"HGEMM/TN/fp32_out/{SIZES}"),
        (f"{HIPBLASLT} --a_type f8_r --b_type f8_r --d_type bf16_r --scaleA 1", f"FP8GEMM/NN/{SIZES}"),
        (f"#{HIPBLASLT}\n{ROCBLAS}\nM N K\n7 7 7\n", f"SGEMM/NN/{SIZES}"),
        (f"{ROCBLAS} \x1b[01;31m\x1b[K-r h\x1b[m\x1b[K", f"HGEMM/NN/{SIZES}"),
        ("GemmTunableOp_tf32_TN,tn_2_3_5", f"TF32GEMM/NT/{SIZES}"),
        (
            "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_2_3_5_ld_5_5_2_rw_0_bias_None",
            f"FP8GEMM/NT/{SIZES}",
        ),
        (make_trace(beta="0.5"), f"HGEMM/NN/beta=0.5/{SIZES}"),
        (make_trace(common=" batchCount=4"), f"HGEMM/NN/{SIZES}/batch:4"),
        (make_trace(a="rows=5 cols=2", compute=" transA=OP_T"), f"HGEMM/NT/{SIZES}"),
        (make_trace(common=" order=ORDER_ROW"), "HGEMM/NN/M:2/N:3/K:5"),
        (make_trace(a="rows=2 cols=5 ld=5 order=ORDER_ROW"), f"HGEMM/NT/{SIZES}"),
        ("MIOpenDriver convfp16 -F 2 -S 85 -# 0 -t 1", f"CONV/data_gradient/fp16/{LAYER}"),
        ("step\n" * 200 + "./op_driver conv -F 1", f"CONV/forward/fp32/{LAYER}"),
    ],
)
def test_logged_call_selects_problem(capsys, tmp_path, line, expected):
    names, errors = list_problems(capsys, write_shapes(tmp_path, line))
    assert names == {expected}
    assert "warning" not in errors


def test_direction_mask_selects_several_problems(capsys, tmp_path):
    names, _ = list_problems(capsys, write_shapes(tmp_path, "MIOpenDriver conv -F 5"))
    assert names == {f"CONV/forward/fp32/{LAYER}", f"CONV/weight_gradient/fp32/{LAYER}"}


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        (f"{ROCBLAS} --lda 64", "--lda: padding is ignored"),
        (f"{ROCBLAS} -f gemm_batched --batch_count 2", "gemm_batched: arrays of pointers"),
        (f"{HIPBLASLT} --bias_vector --activation_type none", "--bias_vector: 'true' is ignored"),
        (f"{HIPBLASLT} --gradient", "the flag '--gradient' is unknown"),
        ("GemmAndBiasTunableOp_Half_TN,tn_2_3_5", "bias: 'GemmAndBias' is ignored"),
        (make_trace(compute=" epilogue=EPILOGUE_GELU"), "epilogue: 'EPILOGUE_GELU' is ignored"),
        (make_trace(compute=" aScaleMode=VEC32"), "the attribute 'ascalemode' is unknown"),
        ("MIOpenDriver conv --in_cast_type fp8", "the flag '--in_cast_type' is unknown"),
    ],
)
def test_unsupported_argument_warns(capsys, tmp_path, line, warning):
    assert f"warning: line 1, {warning}" in list_problems(capsys, write_shapes(tmp_path, line))[1]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("loss 4.21", "no GEMM or convolution call"),
        ("rocblas-bench -f axpy -n 8", "the function 'axpy' is not a GEMM"),
        ("rocblas-bench -f gemm -m 2 -n 3", "the command has no -k"),
        ("rocblas-bench -f gemm -m 2 -n 3 -k", "-k: 'true' is not"),
        (f"{ROCBLAS} -r f32_c", "-r: 'f32_c' is not a supported type"),
        (f"{ROCBLAS} $FLAGS", "'$FLAGS' is an unexpanded shell variable"),
        (f"{ROCBLAS} {'-v ' * 2000}", "the call is longer than 4096 characters"),
        ("GemmTunableOp_Half_TN,tn_2_3", "'tn_2_3' is not a signature"),
        ("GemmTunableOp_c10::complex<float>_TN,tn_2_3_5", "type: 'c10::complex<float>' is not"),
        (make_trace()[:150], "the trace lacks a descriptor"),
        (make_trace(b="rows=6 cols=3").strip(), "the sizes of Adesc, Bdesc and Ddesc do not match"),
        ("MIOpenDriver bnorm -n 1", "the command 'bnorm' is not one of"),
        ("MIOpenDriver conv --spatial_dim 3 --in_layout NDHWC", "-_/--spatial_dim cannot be '3'"),
        ("MIOpenDriver conv -m trans", "-m/--mode: 'trans' is not"),
    ],
)
def test_skipped_lines_are_counted_with_reason(capsys, tmp_path, line, reason):
    names, errors = list_problems(capsys, write_shapes(tmp_path, f"{ROCBLAS}\n{line}\n" * 3))
    assert names == {f"SGEMM/NN/{SIZES}"}
    assert "read 3 of 6 lines, skipped 3; distinct shapes: 1" in errors
    assert f"skipped line 2 and 2 more, {reason}" in errors


def test_number_of_reasons_is_limited(capsys, tmp_path):
    text = "".join(f"rocblas-bench -f function{index}\n" for index in range(100)) + ROCBLAS
    errors = list_problems(capsys, write_shapes(tmp_path, text))[1]
    assert f"line {MAX_MESSAGES + 1} and {99 - MAX_MESSAGES} more, other causes" in errors


def test_log_without_readable_call_is_rejected(capsys, tmp_path):
    assert "'convint8' is not" in get_error(capsys, write_shapes(tmp_path, "MIOpenDriver convint8 -n 1\n"))
    assert "found no header" in get_error(capsys, write_shapes(tmp_path, "loss 4.21\n"))


def test_table_that_quotes_commands_is_read_as_table(capsys, tmp_path):
    path = write_shapes(tmp_path, f"M,N,K,dtype,command\n7,7,7,half,{ROCBLAS}\n")
    assert list_problems(capsys, path) == ({"HGEMM/NT/M:7/N:7/K:7"}, "")


def test_log_may_exceed_table_size_limit(capsys, tmp_path):
    path = write_shapes(tmp_path, make_trace() * 15_000)
    assert path.stat().st_size > 4 * 2**20
    assert "read 15000 of 15000 lines" in list_problems(capsys, path)[1]


def test_oversized_log_or_line_is_rejected(capsys, tmp_path):
    path = write_shapes(tmp_path, f"{ROCBLAS}\n" * 100)
    with path.open("r+b") as file:
        file.truncate(MAX_LOG_BYTES + 1)  # sparse
        assert "a log must be at most 1 GiB" in get_error(capsys, path)
        file.truncate(2 * MAX_LINE_LENGTH)
        assert "line 101 is longer than 4 MiB" in get_error(capsys, path)


def test_memory_is_independent_of_line_count():
    lines = (make_trace(address=hex(index), compute=f" biasPointer={hex(index)}") for index in range(10_000))
    tracemalloc.start()
    try:
        assert len(LogParser(LineTally()).parse_lines(lines)) == 1
        assert tracemalloc.get_traced_memory()[1] < 2**19
    finally:
        tracemalloc.stop()


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.sampled_from([*EXPECTED_GEMMS, "miopen_commands.log"]),
    st.integers(0, 1100),
    st.integers(0, 8),
    st.text("019 -=_[]$\x1bTé", max_size=3),
)
def test_corrupt_line_does_not_affect_other_lines(name, index, length, replacement):
    text = (SAMPLES / name).read_text()
    corrupt = text[:index] + replacement + text[index + length :]
    parser = LogParser(LineTally())
    shapes = parser.parse_lines(f"{corrupt}\n{text}".splitlines(keepends=True))
    assert set(shapes) >= set(LogParser(LineTally()).parse_lines(text.splitlines()))
    assert all(message.isprintable() for message in parser.format_summary())


def test_run_reads_log(capsys, tmp_path):
    results = tcbench.run("openblas", shapes=str(write_shapes(tmp_path, ROCBLAS)), baseline=False, **QUICK)
    assert format_problem_names(result.name for result in results) == {f"SGEMM/NN/{SIZES}"}
    assert "read 1 of 1 lines" in capsys.readouterr().err
