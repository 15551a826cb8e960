"""The columns of a file of GEMM shapes. Log parsers use the same field names."""

import re
from dataclasses import replace
from functools import partial

from tcbench.core.table_headers import TableKind
from tcbench.core.table_rows import Row
from tcbench.families.gemm.shapes import Shape, parse_size
from tcbench.families.gemm.storage_columns import (
    STORAGE_FIELDS,
    apply_operand_orders,
    check_packing,
    read_transposition,
)
from tcbench.families.gemm.type_columns import TYPE_FIELDS, find_type, read_precision, split_operand
from tcbench.gemm.precisions import BASE_PRECISIONS, VARIANT_PRECISIONS

# Fused operations, which a plain GEMM omits.
_FUSED_FIELDS = {
    "bias": ("bias", "bias_vector", "has_bias", "use_bias"),
    "activation": ("activation", "activation_type"),
    "epilogue": ("epilogue",),
    **{name: (name,) for name in ("scale_c", "scale_d", "amax_d", "swizzle_a", "swizzle_b")},
}
OPTIONAL_FIELDS = {
    "batch": ("batch", "batch_count", "batch_size", "batches", "num_batches"),
    **{name: (name,) for name in ("alpha", "beta", "a", "b", "c", "d", "gemm_kind", "grouped_gemm")},
    **{f"{x}_type": (f"{x}_type", f"{x}_dtype", f"type_{x}", f"dtype_{x}") for x in "abcd"},
    **{f"scale_{x}": (f"scale_{x}",) for x in "ab"},
    **TYPE_FIELDS,
    **STORAGE_FIELDS,
    **_FUSED_FIELDS,
}
_WARNING_COLUMN_PATTERN = (
    r"^(?!bias_type|scale_type)(.*_)?(trans(pos\w*|[abc])?|layout|major|batch\w*|d?type|prec\w*|strides?"
    r"|ld.|alpha|beta|bias|act|activation|epilogue|spars\w*|groups?|quant\w*|bs|t[ab])(_|$)"
)
# A title such as "Shape (M, N, K)", "MxKxN" or "(B, M, N, K)".
_AXES_TITLE = re.compile(r"(?:^|[(\[] ?)((?:[bmnk] ?[,;x×/ ] ?){2,3}[mnk]) ?[)\]]?$", re.IGNORECASE)


def make_gemm_tables(is_column_major: bool) -> tuple[TableKind, TableKind]:
    """Returns the table with the columns M, N and K, and the table with one column for all three."""
    parse_row = partial(_parse_row, is_column_major=is_column_major, is_order_known=False)
    fields = {name: (name,) for name in "mnk"} | OPTIONAL_FIELDS
    return (
        TableKind(
            "the columns M, N and K", fields, "mnk", parse_row, warning_pattern=_WARNING_COLUMN_PATTERN
        ),
        TableKind(
            "a column Shape (M, N, K)",
            OPTIONAL_FIELDS,
            ["shape"],
            lambda row: parse_row(_split_shape_cell(row)),
            warning_pattern=_WARNING_COLUMN_PATTERN,
            title_patterns={"shape": _AXES_TITLE},
        ),
    )


def parse_blas_call(row: Row) -> Shape:
    """Converts the arguments of a column-major BLAS call to a row-major shape."""
    return _parse_row(row, is_column_major=True, is_order_known=True)


def _parse_row(row: Row, is_column_major: bool, is_order_known: bool) -> Shape:
    m, n, k = (row.read_integer(field, parse_size) for field in "mnk")
    trans = read_transposition(row)
    if by_operands := apply_operand_orders(row, trans):
        (trans, is_column_major), is_order_known = by_operands, True
    operands = [field for field in "abcd" if _is_operand(row.get_text(field))]
    inputs = ["a_type", "b_type", *(field for field in operands if field in "ab")]
    outputs = [field for field in ("c_type", "c", "d_type", "d") if row.has_value(field)]
    outputs = [field for field in outputs if len(field) > 1 or field in operands][-1:]  # D, if given
    precision = read_precision(row, inputs, outputs, BASE_PRECISIONS + VARIANT_PRECISIONS)
    alpha, beta = (row.read_real(field) if row.has_value(field) else None for field in ("alpha", "beta"))
    for field, scalar in {"alpha": alpha, "beta": beta}.items():
        if precision and precision.output.is_integer and scalar and scalar % 1:
            raise row.make_error(field, f"must be an integer for {precision.family}, got {scalar}")
    shape = Shape(m, n, k, trans, _read_batch(row), precision, alpha, beta)
    check_packing(row, shape, is_column_major, is_order_known)
    _check_operation(row)
    if not is_order_known:
        return shape
    return replace(shape.convert_to_row_major() if is_column_major else shape, is_row_major=True)


def _is_operand(text: str) -> bool:
    """Whether a cell of column A, B, C or D has a type, rather than a size or a note."""
    return bool(split_operand(text) or (len(text) > 1 and find_type(text)))


def _read_batch(row: Row) -> int | None:
    fields = ["batch"] if _is_operand(row.get_text("b")) else ["batch", "b"]
    values = [row.read_integer(field, parse_size) for field in fields if row.has_value(field)]
    if len(set(values)) > 1:
        raise row.make_error("b", f"conflicting batch sizes, {values[0]} and {values[1]}")
    return values[0] if values else None


def _check_operation(row: Row) -> None:
    if row.is_enabled("grouped_gemm"):
        raise row.make_error("grouped_gemm", "grouped GEMMs are unsupported")
    if (kind := row.get_text("gemm_kind")).lower() not in ("", "gemm", "universal"):
        raise row.make_error("gemm_kind", f"{kind!r:.40} is unsupported; expected gemm or universal")
    for field in filter(row.is_enabled, _FUSED_FIELDS):
        row.add_warning(field, f"{row.get_text(field)!r:.40} is ignored; using a plain product")
    for field in filter(row.is_enabled, ("scale_a", "scale_b")):
        if row.get_text(field).lower() not in ("1", "true", "scalar"):
            row.add_warning(field, "row and block scales are ignored; FP8GEMM has one scale per matrix")


def _split_shape_cell(row: Row) -> Row:
    """Splits the shape cell into one field per size, in the order of the column title."""
    label, text = row.cells["shape"]
    title = _AXES_TITLE.search(label.removeprefix("column "))
    assert title is not None
    axes = re.findall("[bmnk]", title[1].lower())
    if "".join(sorted(axes)) not in ("kmn", "bkmn"):
        raise row.make_error("shape", "the title must name M, N and K once each")
    sizes = re.split(r"\s*[,;xX×/]\s*|\s+", text.strip("()[] "))
    if len(sizes) != len(axes):
        raise row.make_error("shape", f"expected {len(axes)} sizes, got {text!r:.40}")
    cells = {axis: (label, size) for axis, size in zip(axes, sizes, strict=True)}
    return replace(row, cells={**row.cells, **cells})
