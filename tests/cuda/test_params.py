"""A parameter struct that disagrees with its Python structure fails to compile."""

from ctypes import Structure, c_int32, c_int64, c_uint64

import pytest

from tcbench.cuda.compiler import CompileError, compile_source
from tcbench.cuda.kernel import Kernel

SOURCE = """
struct Size {{ {size_fields} }};
struct Params {{ float* data; Size size; {tail} }};
extern "C" __global__ void kernel(Params params) {{}}
"""


class Size(Structure):
    _fields_ = (("rows", c_int32), ("columns", c_int32), ("stride", c_int64))


class Params(Structure):
    _fields_ = (("data", c_uint64), ("size", Size))


def compile_struct(directory, size_fields, tail=""):
    path = directory / "kernel.cu"
    path.write_text(SOURCE.format(size_fields=size_fields, tail=tail))
    return compile_source(Kernel(path, "kernel", Params).source, "sm_80")


def test_matching_struct_compiles(tmp_path):
    assert compile_struct(tmp_path, "int rows, columns; long long stride;").path.stat().st_size > 0


@pytest.mark.parametrize(
    ("size_fields", "tail", "message"),
    [
        ("int columns, rows; long long stride;", "", "Params.size.rows has offset 8"),
        ("int rows; short columns; long long stride;", "", "Params.size.columns has offset 12 and 4 bytes"),
        ("int rows, columns; long long stride;", "int extra;", "Params has 24 bytes"),
        ("int rows, width; long long stride;", "", 'no member "columns"'),
    ],
)
def test_disagreeing_struct_fails_to_compile(tmp_path, size_fields, tail, message):
    with pytest.raises(CompileError, match=message):
        compile_struct(tmp_path, size_fields, tail)
