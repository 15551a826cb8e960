import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcbench.common.errors import UsageError
from tcbench.core import tables
from tcbench.core.line_tally import LineTally
from tcbench.core.tables import MAX_BYTES, MAX_SHAPES
from tcbench.families.convolution.problem import Convolution
from tcbench.families.convolution.shape_files import CONVOLUTION_TABLE, ModelLayer
from tcbench.families.gemm.shape_files import make_gemm_tables
from tcbench.families.gemm.shapes import Shape, parse_shape, parse_transpositions
from tcbench.shape_files.reader import read_shapes

seeded_settings = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def parse_table(text):
    lines = io.StringIO(text, newline=None).readlines()
    return tables.parse_tables(lines, (*make_gemm_tables(False), CONVOLUTION_TABLE), LineTally())


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("1x2x3", Shape(1, 2, 3)),
        ("4X5X6", Shape(4, 5, 6)),
        ("7 × 8 × 9", Shape(7, 8, 9)),
        ("10x11", Shape(10, 11)),
    ],
)
def test_valid_shape_is_parsed(text, shape):
    assert parse_shape(text) == shape


@pytest.mark.parametrize(
    "text",
    ["", "64", "1x2x3x4", "0x1x1", "1x-1x1", "1x1x", "axbxc", "1.5x1x1", f"{2**31}x1x1", "9" * 5000 + "x1"],
)
def test_invalid_shape_is_rejected(text):
    with pytest.raises(UsageError, match="shape"):
        parse_shape(text)


def test_transpositions_accept_list_or_all():
    assert parse_transpositions("nt, TN") == ("NT", "TN")
    assert set(parse_transpositions("all")) == {"NN", "NT", "TN", "TT", "N", "T"}
    with pytest.raises(UsageError, match="NX"):
        parse_transpositions("NT,NX")


@pytest.mark.parametrize("trans", ["NN", "NT", "TN", "TT"])
def test_column_major_conversion_preserves_product(trans):
    def reshape_operand(values, rows, columns, letter, order):
        if letter == "T":
            return values.reshape(columns, rows, order=order).T
        return values.reshape(rows, columns, order=order)

    def compute_product(shape, first, second, order):
        left = reshape_operand(first, shape.m, shape.k, shape.trans[0], order)
        return (left @ reshape_operand(second, shape.k, shape.n, shape.trans[1], order)).ravel(order)

    blas = Shape(2, 3, 5, trans)
    a, b = np.arange(10), np.arange(15) ** 2
    assert list(compute_product(blas.convert_to_row_major(), b, a, "C")) == list(
        compute_product(blas, a, b, "F")
    )


def test_column_major_gemv_inverts_transposition():
    assert Shape(2, 3, trans="N").convert_to_row_major() == Shape(3, 2, trans="T")


@pytest.mark.parametrize(
    "content",
    [
        b"M,N,K,trans,batch\n16,4096,64,NN,\n8,8,8,,32\n",
        b"layer,M,N,K,trans,batch\nup,16,4096,64,NN,\ndown,8,8,8,,32\nTotal,24,4104,72,,32\n",
        b"\xef\xbb\xbfm;n;k;TRANS;Batch\r\n16;4096;64;nn;\r\n;;;;\r\n8;8;8;;32\r\n",
        b'Sizes M N K,,\n\nbatch,K,note,N,M,trans\n,64,caf\xe9,4096,16,NN\n32,8,"a, b\nc",8,8',
        b"sep=\t\rM\tN\tK\ttrans\tbatch\r16\t4096\t64\tNN\r8\t8\t8\t\t32\r",
        b'"M", "N", "K", "trans", "batch"\n16.0, "4,096", 64, NN\n# the batched one\n8, 8, 8, , 32\n',
        b"M,N,K,trans,batch\n16,4096,64,NN\nM,N,K,trans,batch\n8,8,8,,32\n16,4096,64,NN\n",
    ],
)
def test_csv_dialects_parse_to_same_shapes(tmp_path, content):
    (tmp_path / "shapes.csv").write_bytes(content)
    assert read_shapes(tmp_path / "shapes.csv") == [Shape(16, 4096, 64, "NN"), Shape(8, 8, 8, batch=32)]


def test_columns_may_be_aligned_with_spaces():
    assert parse_table("M    N  K\n 16  8  4 \n") == [Shape(16, 8, 4)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\nM,N,K\n\n1,2,3\n1,x,3\n", "line 5, column N: 'x' is not"),
        ("M,N,K\n1,2\n", "line 2, column K: the cell is empty"),
        ("M,N,K\n0,2,3\n", "line 2, column M: '0'"),
        ("M,N,K\n#N/A,2,3\n", "line 2, column M: '#N/A'"),
        ("M,N,K,trans\n1,2,3,N\n", "line 2, column trans"),
        ("M,N,K,batch\n1,2,3,-1\n", "line 2, column batch"),
        ("M,N,K\n4,096,2,3\n", "line 2, column 4"),
        ("M;N;K\n1.000;2;3\n", "line 2, column M: '1.000' may have decimals"),
        ("M;N;K\n1,000;2;3\n", "line 2, column M: '1,000' may have decimals"),
        ('M,N,K,note\n1,2,3,"open\n4,5,6,\n', "line 2 is not valid CSV"),
        ("M,N,K\n5.03E+04,2,3\n", "line 2, column M: '5.03E+04' may have been rounded"),
        ("M,N,K,m\n1,2,3,4\n", "two columns named M"),
        ("M,N\n1,2\n", "no header"),
        ("", "no header"),
        ("M,N,K\n", "no shapes"),
    ],
)
def test_table_error_reports_line_and_column(text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        parse_table(text)


def test_missing_file_error_reports_path(tmp_path):
    with pytest.raises(UsageError, match=r"cannot read .*absent\.csv"):
        read_shapes(tmp_path / "absent.csv")


def test_oversized_table_is_rejected(tmp_path):
    (tmp_path / "huge.csv").write_bytes(b"M,N,K\n" + (b" " * 1023 + b"\n") * (MAX_BYTES // 1024))
    with pytest.raises(UsageError, match="at most 4 MiB"):
        read_shapes(tmp_path / "huge.csv")
    with pytest.raises(UsageError, match=f"at most {MAX_SHAPES} shapes"):
        parse_table("M,N,K\n" + "".join(f"{m + 1},1,1\n" for m in range(MAX_SHAPES + 1)))


@seeded_settings
@given(st.sampled_from(["", "M,N,K\n", "m;n;k;batch\n1;2;"]), st.text('0123,;.\t "\r\n\0#MNKx-²٣'))
def test_arbitrary_text_is_parsed_or_raises_one_line_error(start, rest):
    try:
        is_valid = all(min(shape.m, shape.n, shape.k) >= 1 for shape in parse_table(start + rest))
    except UsageError as error:
        is_valid = len(str(error).splitlines()) == 1
    assert is_valid


@seeded_settings
@given(
    st.lists(st.tuples(*[st.integers(1, 2**31 - 1)] * 3), min_size=1, max_size=5, unique=True),
    st.permutations(range(3)),
    st.sampled_from(",;\t|"),
)
def test_shapes_are_independent_of_column_order(sizes, order, delimiter):
    text = "\n".join(delimiter.join(str(row[column]) for column in order) for row in ["MNK", *sizes])
    assert parse_table(text) == [Shape(*row) for row in sizes]


@pytest.mark.parametrize(
    "text",
    [
        "model,batchsize,in_channels,in_h,in_w,out_channels,fil_h,fil_w,pad_h,pad_w,conv_stride_h,"
        "conv_stride_w,dilation_h,dilation_w,group_count\nnet,2,4,9,8,6,3,5,0,1,2,2,1,1,1\n",
        "set,w,h,c,n,k,filter_w,filter_h,pad_w,pad_h,stride_w,stride_h\nnet,8,9,4,2,6,5,3,1,0,2,2\n",
        "Layers\r\nModel;N;C;H;W;K;R;S;Pad W;Stride;groups;note\r\nnet;2;4;9;8;6;3;5;1,0;2;;first\r\n",
    ],
)
def test_convolution_column_aliases_are_accepted(text):
    assert parse_table(text) == [ModelLayer(Convolution(2, 4, 9, 8, 6, 3, 5, (0, 1), (2, 2)), "net")]


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        (",strides\n1,1,4,4,1,3,3,2", "the column 'strides' is unknown"),
        (",fil_d\n1,1,4,4,1,3,3,2", "the column 'fil_d' is unknown"),
        (",pad,pad_w\n1,1,4,4,1,3,3,1,0", "two columns named pad and pad_w"),
        (",pad\n1,1,4,4,1,3,3,same", "line 2, column pad: 'same' is not an integer from 0"),
        (",groups\n1,3,4,4,2,3,3,2", "line 2, 2 groups do not divide"),
        ("\n1,1,4,4,1,5,3", "line 2, the dilated 5x3 filter"),
    ],
)
def test_convolution_error_reports_line(suffix, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        parse_table("N,C,H,W,K,R,S" + suffix)


def test_gemm_columns_take_precedence_over_convolution_columns():
    assert parse_table("C,H,W,R,S,M,N,K\n2,5,5,3,3,9,4,18") == [Shape(9, 4, 18)]
