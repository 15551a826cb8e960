"""The tuned and untuned CSV files of PyTorch's TunableOp. They record neither alpha nor beta."""

import re

from tcbench.common.errors import UsageError
from tcbench.core.table_rows import Row
from tcbench.families.gemm.shape_files import parse_blas_call
from tcbench.families.gemm.shapes import Shape

_SIGNATURES = re.compile(r"(\w*TunableOp_[\w:<>]+)\W*(\w*)")
_OPERATOR = re.compile(r"(Gemm|GemmAndBias|GemmStridedBatched|ScaledGemm)TunableOp_(.+)_[NT]{2}")
_TYPE = re.compile(r"Float[48]_[^_]+|[^_]+")
_PARAMETERS = re.compile(
    r"(?P<trans>[nt]{2})_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(_B_(?P<batch>\d+))?"
    r"(_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?(_rw_(?P<rw>\d))?(_bias_(?P<bias>\w+))?"
)


def extract_call(line: str) -> str | None:
    # Starting at the operator's name keeps the search linear on a long line.
    start = max(line.find("TunableOp_") - len("GemmStridedBatched"), 0)
    signatures = _SIGNATURES.search(line, start)
    return f"{signatures[1]} {signatures[2]}" if signatures else None


def parse_call(call: str) -> tuple[Shape, list[str]]:
    operator_signature, parameter_signature = call.split(" ")
    if not (operator := _OPERATOR.fullmatch(operator_signature)):
        raise UsageError(f"the operator {operator_signature!r:.60} is unknown")
    if not (parameters := _PARAMETERS.fullmatch(parameter_signature)):
        raise UsageError(f"{parameter_signature!r:.60} is not a signature such as tn_M_N_K")
    values = parameters.groupdict("")
    values["batch"] = values["batch"] or "1"
    if operator[1] == "GemmAndBias":
        values["bias"] = operator[1]
    cells = {field: (field, value) for field, value in values.items()}
    if values["rw"] == "1":
        cells["scale_a"] = "rw", "rowwise"
    for field, name in zip(("a_type", "b_type", "d_type"), _TYPE.findall(operator[2]), strict=False):
        cells[field] = "type", name
    row = Row(cells)
    return parse_blas_call(row), row.warnings
