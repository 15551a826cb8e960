"""Command lines of rocblas-bench and hipblaslt-bench, as written by ROCBLAS_LAYER and HIPBLASLT_LOG_MASK."""

import re

from tcbench.common.errors import UsageError
from tcbench.core.table_rows import Row
from tcbench.families.gemm.shape_files import make_gemm_tables, parse_blas_call
from tcbench.families.gemm.shapes import Shape
from tcbench.shape_files.command_lines import (
    ARGUMENTS_PATTERN,
    describe_unknown_flag,
    parse_flags,
    remove_trailing_text,
)

_COMMAND = re.compile(rf"(?:rocblas|hipblas|hipblaslt)-bench(?:\.exe)?{ARGUMENTS_PATTERN}")
_SOLUTION_INDEX = re.compile(r"--solution_index \S+")
_FUNCTION = re.compile(r"matmul|gemm(_strided)?(_batched)?(_ex)?(_64)?")
# Any other flag has the name of a table's column.
_TABLE = make_gemm_tables(is_column_major=True)[0]
_FLAG_FIELDS = {
    **{flag: size for size in "mnk" for flag in (f"-{size}", f"--size{size}")},
    "-r": "precision",
    "-f": "function",
    "--function": "function",
    "--math_mode": "math_mode",
}
_IGNORED_FLAG = re.compile(
    r"-[ijvt]|--(algo|algo_method|api_method|any_stride|atomics_(not_)?allowed|bias_source|bias_type"
    r"|activation_arg[12]|c_equal_d|c_noalias_d|cold_iters|device|flags|flush\w*|initialization|iters"
    r"|norm_check|outofplace|print_kernel_info|requested_solution|rotating|scale_type|aux_type"
    r"|skip_slow_solution_ratio|solution_index|splitk|unit_check|use_gpu_timer|verify|wgm|workspace)"
)


def extract_call(line: str) -> str | None:
    command = _COMMAND.search(line)
    return _SOLUTION_INDEX.sub("", remove_trailing_text(command[0])) if command else None


def parse_call(call: str) -> tuple[Shape, list[str]]:
    tool, *tokens = call.split()
    cells, warnings = {}, []
    for flag, value in parse_flags(tokens).items():
        fields = _TABLE.match_fields(flag[2:]) if flag.startswith("--") else []
        if field := _FLAG_FIELDS.get(flag) or next(iter(fields), None):
            cells[field] = flag, value
        elif not _IGNORED_FLAG.fullmatch(flag):
            warnings.append(describe_unknown_flag(flag))
    function = cells.pop("function", ("", "matmul"))[1]
    if not _FUNCTION.fullmatch(function):
        raise UsageError(f"the function {function!r:.40} is not a GEMM")
    if missing := [f"-{size}" for size in "mnk" if size not in cells]:
        raise UsageError(f"the command has no {missing[0]}")
    if function.startswith("gemm_batched"):
        warnings.append(f"{function}: arrays of pointers are unsupported; using a strided batch")
    if function.startswith("gemm") and "batched" not in function:
        cells.pop("batch", None)  # as the tool does
    if cells.pop("math_mode", ("", "0"))[1] == "1":
        cells["compute_type"] = "--math_mode", "xf32"
    if "precision" in cells or "a_type" not in cells:
        precision = cells.pop("precision", ("-r", "f16_r" if tool.startswith("hipblaslt") else "f32_r"))
        cells = {f"{operand}_type": precision for operand in "abcd"} | cells
    defaults = {"trans_a": "N", "trans_b": "N", "batch": "1", "alpha": "1", "beta": "0"}
    row = Row({field: (field, value) for field, value in defaults.items()} | cells, warnings=warnings)
    return parse_blas_call(row), row.warnings
