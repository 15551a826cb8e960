"""Selects a precision from the data types that a table row or log line names."""

import re
from collections.abc import Sequence

from tcbench.common.errors import UsageError
from tcbench.core.table_rows import Row
from tcbench.gemm.precisions import (
    HGEMM,
    HGEMM_FP16_ACC,
    HGEMM_FP32_OUT,
    PRECISIONS_BY_NAME,
    SGEMM,
    TF32GEMM,
    Precision,
)

# As written by PyTorch, NumPy, CUDA, ROCm and CUTLASS, without the affixes below.
_TYPE_ALIASES = {
    "fp16": "f16 float16 half 16f h hgemm",
    "bf16": "bfloat16 bfp16 16bf bf16gemm",
    "tf32": "xf32 tfloat32 tensorfloat32 32ffasttf32 32ffastxf32 tf32gemm",
    "fp8": "f8 float8 e4m3 fe4m3 8fe4m3 fp8e4m3 fp8e4m3fn float8e4m3 float8e4m3fn fp8gemm",
    "int8": "i8 s8 8i int8gemm",
    "fp32": "f32 float32 float single 32f s sgemm",
    "fp64": "f64 float64 double 64f d dgemm",
    "int32": "i32 s32 32i",
    "fp16_acc": "fp16acc f16acc16 fp16acc16",
    "fp32_out": "fp32out",
}
_TYPES = {alias: name for name, aliases in _TYPE_ALIASES.items() for alias in (name, *aliases.split())}
_AFFIXES = re.compile(
    r"^(\w+(\.|::)|(cuda_|hip_)?r_|(cublas_|hipblas_)?compute_|c_(?=.*_r$))|(_r|_t|_pedantic)$"
)
_OPERAND = re.compile(r"(\w+):([a-z]\w*)")

TYPE_FIELDS = {
    "dtype": ("dtype", "data_type", "in_dtype", "input_dtype", "input_type"),
    "precision": ("precision",),
    "out_dtype": ("out_dtype", "output_dtype", "out_type", "output_type"),
    "compute_type": ("compute_type", "compute_dtype", "accum", "acc_type", "acc_dtype", "accum_dtype"),
    "kernel_name": ("operation",),
}


def find_type(text: str) -> str | None:
    """Returns tcbench's name for a data type, such as "fp16" for "torch.half" or "f16:row"."""
    text = operand[0] if (operand := split_operand(text)) else text.lower()
    return _TYPES.get(re.sub(r"[-_ ]|fnuz", "", _AFFIXES.sub("", text)))


def split_operand(text: str) -> tuple[str, str] | None:
    """Returns the type and the layout of an operand in CUTLASS's notation, such as "f16:row"."""
    match = _OPERAND.fullmatch(text.lower())
    return (match[1], match[2]) if match else None


def read_precision(
    row: Row, input_fields: Sequence[str], output_fields: Sequence[str], supported: Sequence[Precision]
) -> Precision | None:
    """Returns None if the row names no input type. Warns of an unsupported output or compute type."""
    precision = _read_input_precision(row, ["dtype", "precision", *input_fields], supported)
    output_fields = [field for field in ("out_dtype", *output_fields) if row.has_value(field)]
    compute_type = find_type(row.get_text("compute_type"))
    if precision == SGEMM and (compute_type == "tf32" or "tf32" in row.get_text("kernel_name").lower()):
        precision = TF32GEMM
    elif precision == HGEMM and HGEMM_FP16_ACC in supported:
        if any(find_type(row.get_text(field)) == "fp32" for field in output_fields):
            precision = HGEMM_FP32_OUT
        elif compute_type == "fp16":
            precision = HGEMM_FP16_ACC
    for field in filter(row.has_value, [*output_fields, "compute_type"]):
        text = row.get_text(field)
        if precision is None:
            row.add_warning(field, "is ignored without an input type; add a dtype column")
            continue
        actual = str(precision.accumulator if field == "compute_type" else precision.output)
        if (find_type(text) or "").replace("tf32", "fp32") != actual:
            row.add_warning(
                field, f"{text!r:.40} is unsupported for {precision.input} inputs; using {actual}"
            )
    return precision


def _read_input_precision(
    row: Row, fields: Sequence[str], supported: Sequence[Precision]
) -> Precision | None:
    def parse_precision(text: str) -> Precision:
        precision = PRECISIONS_BY_NAME.get(find_type(text) or "")
        if precision is None or precision not in supported:
            names = ", ".join(
                name for name, candidate in PRECISIONS_BY_NAME.items() if candidate in supported
            )
            raise UsageError(f"{text!r:.40} is not a supported type: {names}")
        return precision

    selected = None
    for field in filter(row.has_value, fields):
        precision = row.read_value(field, parse_precision)
        if "fnuz" in row.get_text(field).lower():
            row.add_warning(field, "the FNUZ encoding is unsupported; using E4M3")
        if selected and selected.input != precision.input:
            raise row.make_error(field, f"mixed input types, {selected.input} and {precision.input}")
        if selected in (None, HGEMM, SGEMM):  # a storage type, which another field may refine
            selected = precision
    return selected
