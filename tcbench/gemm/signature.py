"""Derives a `GemmLayout` from `matmul`'s dtypes, shapes and strides, by NumPy's rules. Needs no GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import gcd

import numpy as np

from tcbench.common.dtypes import DataType
from tcbench.common.sizes import VECTOR_BYTES
from tcbench.common.validation import MAX_SIZE
from tcbench.cuda.views import View, has_overlap
from tcbench.gemm import precisions
from tcbench.gemm.layout import GemmLayout, Matrix
from tcbench.gemm.precisions import Precision

# Maps the input type and the `precision` argument to a precision and its alternative output types.
_PRECISIONS: dict[tuple[DataType, str | None], tuple[Precision, tuple[DataType, ...]]] = {
    (DataType.FP16, None): (precisions.HGEMM, (DataType.FP32,)),
    (DataType.FP16, "fp16_acc"): (precisions.HGEMM_FP16_ACC, ()),
    (DataType.BF16, None): (precisions.BF16GEMM, (DataType.FP32,)),
    (DataType.FP8, None): (precisions.FP8GEMM, (DataType.FP16, DataType.FP32)),
    (DataType.INT8, None): (precisions.INT8GEMM, ()),
    (DataType.FP32, None): (precisions.SGEMM, ()),
    (DataType.FP32, "tf32"): (precisions.TF32GEMM, ()),
    (DataType.FP64, None): (precisions.DGEMM, ()),
}
INPUT_TYPES = tuple(dict.fromkeys(data_type for data_type, _ in _PRECISIONS))


@dataclass(frozen=True)
class Product:
    """One launch of `layout` for each triple of byte offsets into A, B and C. An empty C has none."""

    layout: GemmLayout
    offsets: tuple[tuple[int, ...], ...]


def select_precision(data_type: DataType, name: str | None, output: DataType | None) -> Precision:
    if (data_type, name) not in _PRECISIONS:
        names = " or ".join(repr(name) for input_type, name in _PRECISIONS if input_type is data_type)
        raise ValueError(f"precision must be {names} for {data_type.dtype} inputs, got {name!r}")
    precision, other_outputs = _PRECISIONS[data_type, name]
    if output not in (None, precision.output, *other_outputs):
        supported = " or ".join(str(option.dtype) for option in (precision.output, *other_outputs))
        raise TypeError(
            f"the output dtype must be {supported} for {data_type.dtype} inputs, "
            f"got {output and output.dtype}"
        )
    return replace(precision, output=output or precision.output)


def compute_result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    if not a or not b:
        raise ValueError(f"a and b must have at least one axis each, got shapes {a} and {b}")
    if a[-1] != b[-2:][0]:
        raise ValueError(f"the inner dimensions of a and b must be equal, got shapes {a} and {b}")
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"the batch axes of shapes {a} and {b} do not broadcast") from None
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def describe_product(precision: Precision, a: View, b: View, c: View, reads_c: bool) -> Product:
    if c.shape != (shape := compute_result_shape(a.shape, b.shape)):
        raise ValueError(f"out must have shape {shape}, got {c.shape}")
    for name, view in {"a": a, "b": b, "out": c}.items():
        if any(offset % view.data_type.size for offset in (*view.strides, view.misalignment)):
            raise ValueError(
                f"the address and strides of {name} must be multiples of {view.data_type.size} bytes"
            )
    if has_internal_overlap(c):
        raise ValueError(f"elements of out must not overlap, got shape {c.shape} and strides {c.strides}")
    if len(b.shape) == 1:
        b, c = b.insert_axis(1), c.insert_axis(len(c.shape))
    if len(a.shape) == 1:
        a, c = a.insert_axis(0), c.insert_axis(len(c.shape) - 1)

    *outer_axes, (batch, batch_strides) = _merge_batch_axes(c.shape[:-2], (a, b, c))
    if max(batch, *a.shape[-2:], *b.shape[-2:]) > MAX_SIZE:
        raise ValueError(f"sizes and the batch count must not exceed {MAX_SIZE}")

    def make_matrix(operand: int, view: View) -> Matrix:
        *_, rows, columns = view.shape
        byte_strides = *view.strides[-2:], batch_strides[operand]
        row_stride, column_stride, batch_stride = (stride // view.data_type.size for stride in byte_strides)
        # The launches share one plan, so it must support the smallest alignment among them.
        misalignment = gcd(VECTOR_BYTES, view.misalignment, *(strides[operand] for _, strides in outer_axes))
        return Matrix(
            view.data_type,
            rows,
            columns,
            row_stride,
            column_stride,
            batch_stride,
            misalignment % VECTOR_BYTES,
        )

    offsets = tuple(
        tuple(
            sum(i * strides[operand] for i, (_, strides) in zip(index, outer_axes, strict=True))
            for operand in range(3)
        )
        for index in product(*(range(size) for size, _ in outer_axes))
    )
    layout = GemmLayout(precision, make_matrix(0, a), make_matrix(1, b), make_matrix(2, c), batch, reads_c)
    return Product(layout, () if 0 in shape else offsets)


def _merge_batch_axes(shape: tuple[int, ...], views: Sequence[View]) -> list[tuple[int, tuple[int, ...]]]:
    """Merges batch axes whose strides allow it. Returns each size with each view's stride, longest last."""
    axes: list[tuple[int, tuple[int, ...]]] = []
    for axis_from_end, size in enumerate(reversed(shape), start=3):
        strides = tuple(
            view.strides[-axis_from_end]
            if len(view.shape) >= axis_from_end and view.shape[-axis_from_end] > 1
            else 0
            for view in views
        )
        if axes and strides == tuple(axes[-1][0] * stride for stride in axes[-1][1]):
            axes[-1] = (axes[-1][0] * size, axes[-1][1])
        elif size != 1:
            axes.append((size, strides))
    return sorted(axes) or [(1, (0, 0, 0))]


def has_internal_overlap(view: View) -> bool:
    """Whether two indices address the same byte, as in a broadcast view or in sliding windows."""
    if 0 in view.shape:
        return False
    # Two such indices first differ on some axis. Shifting both puts one of them at 0 on that axis.
    axes = sorted(zip(map(abs, view.strides), view.shape, strict=True), reverse=True)
    strides, shape = tuple(stride for stride, _ in axes), tuple(size for _, size in axes)
    address = VECTOR_BYTES  # any non-null address
    for axis, (stride, size) in enumerate(axes):
        first = View(view.data_type, (1, *shape[axis + 1 :]), strides[axis:])
        remainder = first._replace(shape=(size - 1, *shape[axis + 1 :]))
        if size > 1 and has_overlap(first, address, remainder, address + stride):
            return True
    return False
