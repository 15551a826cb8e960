"""Reads the memory layout in a table row or log line: transposes, order, leading dimensions and strides."""

from tcbench.common.errors import UsageError
from tcbench.core.table_rows import Row, parse_keyword
from tcbench.families.gemm.problem import TRANSPOSITIONS
from tcbench.families.gemm.shapes import Shape
from tcbench.families.gemm.type_columns import split_operand

_TRANSPOSE_NAMES = ("trans_{}", "transpose_{}", "transposed_{}", "{}_transpose", "{}_transposed", "{}_trans")
STORAGE_FIELDS = {
    "trans": ("trans", "transpose", "trans_ab"),
    "layout": ("layout",),
    **{f"trans_{x}": tuple(name.format(x) for name in (*_TRANSPOSE_NAMES, "{}_t", "op_{}")) for x in "ab"},
    **{f"ld{x}": (f"ld{x}",) for x in "abcd"},
    **{f"stride_{x}": (f"stride_{x}", f"batch_stride_{x}") for x in "abcd"},
}
_TRANSPOSE_LETTERS = {
    **dict.fromkeys(("n", "0", "0.0", "0,0", "false", "no"), "N"),
    **dict.fromkeys(("t", "1", "1.0", "1,0", "true", "yes", "c"), "T"),  # conjugation does not change reals
}


def read_transposition(row: Row) -> str | None:
    values = {
        field: row.read_value(field, _parse_transposition)
        for field in ("trans", "layout")
        if row.has_value(field)
    }
    pair = ("trans_a", "trans_b")
    if present_fields := [field for field in pair if row.has_value(field)]:
        if not all(field in row.cells for field in pair):
            raise row.make_error(present_fields[0], "transA and transB must both be given")
        values[present_fields[0]] = "".join(row.read_value(field, _parse_transpose_letter) for field in pair)
    if len(set(values.values())) > 1:
        raise row.make_error([*values][-1], f"conflicting transpositions, {' and '.join(values.values())}")
    return next(iter(values.values()), None)


def apply_operand_orders(row: Row, trans: str | None) -> tuple[str, bool] | None:
    """For operands like "f16:row", returns the transposition in C's order and whether C is column-major."""
    present_fields = [field for field in "abcd" if split_operand(row.get_text(field))]
    if not present_fields:
        return None
    if present_fields[:2] != ["a", "b"] or len(present_fields) < 3:
        raise row.make_error(present_fields[0], "A, B and C must all be given as type:layout")
    *input_orders, c_order = (
        row.read_value(field, _is_column_major) for field in ("a", "b", present_fields[-1])
    )
    transpose_flags = (
        (letter == "T") != (order != c_order)
        for letter, order in zip(trans or "NN", input_orders, strict=True)
    )
    return "".join("T" if is_transposed else "N" for is_transposed in transpose_flags), c_order


def check_packing(row: Row, shape: Shape, is_column_major: bool, is_order_known: bool) -> None:
    """Warns of leading dimensions and batch strides that differ from those of packed matrices."""
    assert shape.k is not None
    sizes = {"a": (shape.m, shape.k), "b": (shape.k, shape.n), **dict.fromkeys("cd", (shape.m, shape.n))}
    letters = dict(zip("abcd", (shape.trans or "??") + "NN", strict=True))
    for operand, (rows, columns) in sizes.items():
        size, field = rows * columns, f"ld{operand}"
        packed = rows if (letters[operand] == "T") != is_column_major else columns
        leading_dimension = row.read_integer(field, _parse_element_count) if row.has_value(field) else 0
        if leading_dimension and letters[operand] == "?":
            row.add_warning(field, "is ignored without a transposition; using a packed matrix")
        elif (
            leading_dimension not in (0, packed) and packed != size
        ):  # a single row does not use its leading dimension
            if leading_dimension < packed and not is_order_known:
                hint = "remove --column-major" if is_column_major else "BLAS tables need --column-major"
                raise row.make_error(
                    field, f"{leading_dimension} is less than the packed value {packed}; {hint}"
                )
            row.add_warning(field, "padding is ignored; using a packed matrix")
        field = f"stride_{operand}"
        if (
            row.has_value(field)
            and shape.batch != 1
            and row.read_integer(field, _parse_element_count) != size
        ):
            row.add_warning(field, "the batch stride is ignored; using a packed batch")


def _parse_transposition(text: str) -> str:
    return parse_keyword({trans: trans for trans in TRANSPOSITIONS}, text)


def _parse_transpose_letter(text: str) -> str:
    if letter := _TRANSPOSE_LETTERS.get(text.lower().rpartition("op_")[2]):
        return letter
    raise UsageError(f"{text!r:.40} is not one of N, T, 0, 1")


def _is_column_major(text: str) -> bool:
    order = text.lower().partition(":")[2]
    if order not in ("row", "t", "column", "col", "n"):
        raise UsageError(f"the layout {order!r:.40} is neither row nor column")
    return order not in ("row", "t")


def _parse_element_count(text: str) -> int:
    if not text.isdecimal() or len(text) > 19:
        raise UsageError(f"{text!r:.40} is not a non-negative integer")
    return int(text)
