"""Tables of shapes in other tools' formats."""

import pytest

import tcbench
from tcbench.common.errors import UsageError
from tests.support.harness import QUICK
from tests.support.shape_listing import (
    SAMPLES,
    expand_families,
    format_problem_names,
    get_error,
    list_problems,
    write_shapes,
)

DEEPBENCH = ["NN/M:24/N:1200/K:640", "NT/M:24/N:1200/K:640", "TN/M:56/N:880/K:320"]
TRITON = ["*/NT/M:320/N:448/K:192", "*/NT/M:1280/N:1792/K:768"]
CUTLASS = ["BF16GEMM/NT/M:352/N:1408/K:704", "HGEMM/NN/M:112/N:208/K:96/batch:10"]
LAYER = "CONV/forward/fp16/NHWC/N:6/C:48/H:36/W:36/K:96/R:3/S:3/pad:1"
EXPECTED_NAMES = {
    "deepbench_gemm_sheet.csv --column-major": [f"*/{name}" for name in DEEPBENCH],
    "deepbench_gemm_output.txt --column-major": [f"HGEMM/{name}" for name in DEEPBENCH],
    "hipblaslt_bench_output.csv --column-major": [
        "BF16GEMM/NT/M:48/N:1536/K:640",
        "HGEMM/NN/M:200/N:96/K:64/batch:12",
    ],
    "batch_column.csv": ["*/NT/M:40/N:960/K:384/batch:12", "*/NT/M:40/N:960/K:384/batch:24"],
    "dtype_column.csv": ["BF16GEMM/NT/M:24/N:2816/K:1152", "HGEMM/NT/M:72/N:1152/K:2816"],
    "layout_column.csv": ["*/NN/M:320/N:448/K:192", "*/TN/M:320/N:448/K:192"],
    "scalar_columns.csv": ["*/NT/M:288/N:416/K:160", "*/NT/alpha=2/beta=1/M:288/N:416/K:160"],
    "cutlass_profiler_gemm.csv": CUTLASS,
    "cutlass_profiler_gemm.csv --column-major": CUTLASS,
    "cutlass_profiler_conv.csv": ["CONV/data_gradient/bf16/NHWC/N:6/C:48/H:20/W:20/K:80/R:3/S:3/pad:1"],
    "deepbench_conv_sheet.csv": ["CONV/forward/fp16/NHWC/N:6/C:1/H:80/W:300/K:24/R:5/S:9/stride_w:2", LAYER],
    "two_tables.csv": ["*/NT/M:56/N:1664/K:832", LAYER],
    "markdown_table.md": ["*/NT/M:24/N:2816/K:1152", "*/NT/M:72/N:1152/K:2816"],
    "triton_table.txt": TRITON,
    "triton_results.csv": TRITON,
}
SIZES = "M:2/N:3/K:5"
CONV_HEADER, CONV_ROW, CONV_SIZES = "N,C,H,W,K,R,S", "1,2,8,8,4,3,3", "N:1/C:2/H:8/W:8/K:4/R:3/S:3"


def write_gemm(directory, titles, cells):
    return write_shapes(directory, f"M,N,K,{titles}\n2,3,5,{cells}\n")


def write_convolution(directory, titles, cells):
    return write_shapes(directory, f"{CONV_HEADER},{titles}\n{CONV_ROW},{cells}\n")


@pytest.mark.parametrize("arguments", EXPECTED_NAMES)
def test_sample_lists_expected_problems_without_warnings(capsys, arguments):
    name, *flags = arguments.split()
    assert list_problems(capsys, SAMPLES / name, *flags) == (expand_families(EXPECTED_NAMES[arguments]), "")


def test_padded_leading_dimension_warns(capsys):
    names, errors = list_problems(capsys, SAMPLES / "leading_dimensions.csv")
    assert names == expand_families(["*/NN/M:250/N:380/K:130"])
    assert errors.endswith("line 3, column lda: padding is ignored; using a packed matrix\n")


def test_blas_table_without_column_major_is_rejected(capsys):
    assert "need --column-major" in get_error(capsys, SAMPLES / "hipblaslt_bench_output.csv")


@pytest.mark.parametrize(
    ("titles", "cells", "expected"),
    [
        ("transA,transB", "T,n", f"*/TN/{SIZES}"),
        ("TRANS_B,trans_a", "0,1", f"*/TN/{SIZES}"),
        ("transposeA (op),transposeB", "True,CUBLAS_OP_T", f"*/TT/{SIZES}"),
        ("batch_size", "4", f"*/NT/{SIZES}/batch:4"),
        ("Batch Count,B", "4,4", f"*/NT/{SIZES}/batch:4"),
        ("dtype", "", f"*/NT/{SIZES}"),
        ("dtype", "FP16", f"HGEMM/NT/{SIZES}"),
        ("precision", "float", f"SGEMM/NT/{SIZES}"),
        ("dtype,precision", "float32,tf32", f"TF32GEMM/NT/{SIZES}"),
        ("a_type,compute_type", "f32_r,xf32_r", f"TF32GEMM/NT/{SIZES}"),
        ("a_type,compute_type", "f64_r,c_f64_r", f"DGEMM/NT/{SIZES}"),
        ("dtype", "torch.float8_e4m3fn", f"FP8GEMM/NT/{SIZES}"),
        ("dtype,out_dtype", "CUDA_R_8I,int32", f"INT8GEMM/NT/{SIZES}"),
        ("dtype,out_dtype", "half,float", f"HGEMM/NT/fp32_out/{SIZES}"),
        ("dtype,accum", "half,f16", f"HGEMM/NT/fp16_acc/{SIZES}"),
        ("dtype", "f16acc16", f"HGEMM/NT/fp16_acc/{SIZES}"),
        ("dtype,alpha", 'half,"0,5"', f"HGEMM/NT/alpha=0.5/{SIZES}"),
        ("A,B,C", "f16:row,f16:column,f16:row", f"HGEMM/NT/{SIZES}"),
        ("A,B,C,D", "f16:row,f16:row,void:column,f16:column", "HGEMM/TT/M:3/N:2/K:5"),
        ("transformer,bias_type,time (us)", "gpt,f32_r,1.5", f"*/NT/{SIZES}"),
    ],
)
def test_gemm_column_selects_problem(capsys, tmp_path, titles, cells, expected):
    assert list_problems(capsys, write_gemm(tmp_path, titles, cells)) == (expand_families([expected]), "")


@pytest.mark.parametrize(
    ("titles", "cells", "warning"),
    [
        ("bias", "True", "line 2, column bias: 'True' is ignored"),
        ("activation_type", "gelu", "column activation_type: 'gelu' is ignored"),
        ("dtype,outdtype", "bf16,fp32", "column outdtype: 'fp32' is unsupported for bf16 inputs"),
        ("outdtype", "fp32", "column outdtype: is ignored without an input type"),
        ("batch,stride_a", "4,0", "column stride_a: the batch stride is ignored"),
        ("ldb", "64", "column ldb: is ignored without a transposition"),
        ("weight_dtype", "int4", "line 1, the column 'weight_dtype' is unknown"),
    ],
)
def test_unsupported_gemm_column_warns(capsys, tmp_path, titles, cells, warning):
    assert warning in list_problems(capsys, write_gemm(tmp_path, titles, cells))[1]


@pytest.mark.parametrize(
    ("titles", "cells", "message"),
    [
        ("transA", "T", "column transA: transA and transB must both be given"),
        ("transA,transB", "T,X", "column transB: 'X' is not"),
        ("trans,transA,transB", "NN,T,N", "conflicting transpositions"),
        ("layout", "row", "column layout: 'row' is not"),
        ("B", "weights", "column B: 'weights' is not"),
        ("B,batch", "2,3", "conflicting batch sizes"),
        ("dtype", "complex64", "column dtype: 'complex64' is not a supported type"),
        ("dtype", "CUDA_C_32F", "is not a supported type"),
        ("a_type,b_type", "f16_r,i8_r", "column b_type: mixed input types"),
        ("dtype,alpha", "int8,0.5", "column alpha: must be an integer"),
        ("beta", "nan", "column beta: 'nan' is not a finite number"),
        ("grouped_gemm", "1", "grouped GEMMs are unsupported"),
        ("gemm_kind", "spgemm", "column gemm_kind"),
        ("A,B,C", "s8:nk32,s8:tk32,s8:nk32", "column A: the layout 'nk32'"),
    ],
)
def test_invalid_gemm_column_is_rejected(capsys, tmp_path, titles, cells, message):
    assert message in get_error(capsys, write_gemm(tmp_path, titles, cells))


@pytest.mark.parametrize(
    ("titles", "cells", "expected"),
    [
        ("dtype", "torch.bfloat16", "forward/bf16/NHWC"),
        ("precision,layout,direction", "float,nchw,wgrad", "weight_gradient/fp32/NCHW"),
        ("conv_mode,P,Q", "conv,6,6", "forward/fp16/NHWC/flipped"),
    ],
)
def test_convolution_column_selects_problem(capsys, tmp_path, titles, cells, expected):
    path = write_convolution(tmp_path, titles, cells)
    assert list_problems(capsys, path) == ({f"CONV/{expected}/{CONV_SIZES}"}, "")


@pytest.mark.parametrize(
    ("titles", "cells", "message"),
    [
        ("dtype", "int8", "column dtype: 'int8' is not a supported type"),
        ("p,q", "1,1", "column p: expected the output size 6"),
        ("Activation,Filter", "f16:nhwc,f16:nchw", "column Filter: all tensors must have the same layout"),
        ("transposed", "1", "the column 'transposed' is unknown"),
    ],
)
def test_invalid_convolution_column_is_rejected(capsys, tmp_path, titles, cells, message):
    assert message in get_error(capsys, write_convolution(tmp_path, titles, cells))


def test_column_overrides_flag_with_warning(capsys, tmp_path):
    names, errors = list_problems(capsys, write_gemm(tmp_path, "dtype,beta", "half,0"), "--beta", "1")
    assert names == {f"HGEMM/NT/{SIZES}"}
    assert "--beta does not apply" in errors
    flags = "--conv-precision", "fp32", "--conv-layout", "NCHW"
    names, errors = list_problems(capsys, write_convolution(tmp_path, "dtype", "bf16"), *flags)
    assert names == {f"CONV/forward/bf16/NCHW/{CONV_SIZES}"}
    assert "--conv-precision does not apply" in errors


def test_variant_applies_to_fp16_rows_only(capsys, tmp_path):
    path = write_shapes(tmp_path, "M,N,K,dtype\n2,3,5,half\n7,7,7,bf16\n")
    expected = {f"HGEMM/NT/{SIZES}", f"HGEMM/NT/fp32_out/{SIZES}", "BF16GEMM/NT/M:7/N:7/K:7"}
    assert list_problems(capsys, path, "--variant", "fp32_out")[0] == expected


@pytest.mark.parametrize(
    "text",
    [
        '"Shape (M, N, K)",time\n"(2, 3, 5)",1.5\n',
        "name,Shape (M, N, K),time\nup,(2, 3, 5),1.5\n",
        "Shape (M, N, K)\n2, 3, 5\n",
        "Shape (M, K, N);time\n2x5x3;1,5\n",
        "Shape (M, N, K)   time\n[2, 3, 5]   1.5\n",
        "MxNxK\n2 × 3 × 5\n",
        "| Shape (B, M, N, K) | time |\n|--|--|\n| (1, 2, 3, 5) | 1.5 |\n",
        "Sizes (M, N, K)\nmeasured today\nM,N,K\n2,3,5\n",
        'M | N | K\n:-:|-|-\n2 | 3 | 5\n| **2** | `3` | 5 |\n\nA "note | here\n\n|a|b|c|\n|-|-|-|\n|7|7|7|\n',
        "| a | b |\n|---|---|\n| 1 | 2 |\n\n|  | M | N | K |\n|---|---|---|---|\n| 0 | 2 | 3 | 5 |\n",
        "     M    N    K  Triton FP8\n7  2.0  3.0  5.0         1.0\n",
        "M N K cuBLAS (TFLOPS)\n0 2.0 3.0 5.0 1.0\n",
        "M,N,K\n2,3,5\nSecond run, 2 GPUs\nK;N;M\n5;3;2\n",
        "[0]:transA,transB,m,n,k\n    N,T,2,3,5\nSolutions: 1\n[1]:transA,transB,m,n,k\n    N,T,2,3,5\n",
    ],
)
def test_table_formats_list_same_problem(capsys, tmp_path, text):
    assert list_problems(capsys, write_shapes(tmp_path, text)) == (expand_families([f"*/NT/{SIZES}"]), "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("M,N,K\n2,3,5\n7,x,\n\nTitle\nM,N,K\n2,3,5\n", "line 3, column N"),
        ("M,N,K\n2,3,5\nx,y,z\nM,N,K\n2,3,5\n", "line 3, column M"),
        ("M,N,K\n2,3,5\n\nTitle\n4,5,6\nM,N,K\n", "line 4, column M"),
        ("M,N,K\n2,3,5\n\nTitle\n", "line 4, column M"),
        ("|M|N|K|\n|-|-|-|\n|2|3|5|\n|x|y|z|\n", "line 4, column M"),
        ("M N K\n1 2 3 4\n", "more cells than the header"),
        ("M,N,K\n320.000,3,5\n", "may have decimals"),
        ("Shape (M, N, K);time\n2x3;1\n", "line 2, column Shape (M, N, K): expected 3 sizes"),
    ],
)
def test_invalid_row_is_rejected(capsys, tmp_path, text, message):
    assert message in get_error(capsys, write_shapes(tmp_path, text))


def test_run_reads_column_major_table_with_any_suffix(tmp_path):
    path = write_shapes(tmp_path, "m n k a_t b_t precision\n2 3 5 1 0 float\n")
    results = tcbench.run("openblas", shapes=str(path), column_major=True, baseline=False, **QUICK)
    assert format_problem_names(result.name for result in results) == {"SGEMM/NT/M:3/N:2/K:5"}


@pytest.mark.parametrize(
    ("source", "message"), [("absent.log", "cannot read"), ("1.5x2x3", "shape"), ("axbxc", "shape")]
)
def test_run_distinguishes_missing_file_from_invalid_shape(source, message):
    with pytest.raises(UsageError, match=f"^{message}"):
        tcbench.run(shapes=source)
