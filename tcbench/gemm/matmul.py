"""`tcbench.matmul`: runs the kernels of the `tcbench` implementation on the caller's arrays."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from numbers import Real
from typing import Any

from tcbench.common.dtypes import Array, DataType
from tcbench.common.sizes import VECTOR_BYTES
from tcbench.cuda.arrays import (
    ArrayLayout,
    CuPyArrays,
    Footprint,
    describe_matching_array,
    find_data_type,
    get_array_library,
    require_no_overlap,
)
from tcbench.cuda.device import get_gpu
from tcbench.cuda.plan import Plan
from tcbench.cuda.views import View
from tcbench.gemm import signature
from tcbench.gemm.dispatch import plan_gemm
from tcbench.gemm.layout import Binding

_BUILTIN_REALS = frozenset({int, float})
_MAX_INT8_PRODUCT, _MAX_INT32 = 128 * 128, 2**31 - 1


@dataclass(frozen=True, slots=True)
class _CallPlan:
    """The part of a call that does not depend on addresses or scalars."""

    a: Footprint
    b: Footprint
    c: Footprint
    plan: Plan[Binding] | None
    offsets: tuple[tuple[int, ...], ...]
    negates_alpha: bool  # an odd number of a, b and out are negated views


def matmul(
    a: Array,
    b: Array,
    out: Array | None = None,
    *,
    alpha: float = 1,
    beta: float = 0,
    out_dtype: Any = None,
    precision: str | None = None,
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
) -> Array:
    """Returns `alpha * scale_a * scale_b * (a @ b) + beta * out`, in `out` if it is given.

    The work is queued on the current stream of the arrays' library.

    Args:
        a: A CUDA array of CuPy, PyTorch or any library with DLPack. Shapes and strides follow NumPy.
        b: An array with the library, device and dtype of `a`.
        out: Receives the result, and must not overlap `a` or `b`. With `beta` = 0 it is never read.
        alpha: A real number that scales the product.
        beta: A real number that scales `out`. A nonzero value requires `out`.
        out_dtype: The result's dtype, if it is not the default for the inputs' dtype.
        precision: "tf32" reduces float32 inputs to 11 significant bits. "fp16_acc" accumulates float16
            inputs in float16.
        scale_a: A number or, for float8 inputs, a device array of one float32.
        scale_b: As `scale_a`.

    Raises:
        TypeError: An argument's type or dtype is unsupported, or the arrays' libraries differ.
        ValueError: Shapes or devices do not match, `out` overlaps an input or itself, `precision` is
            invalid, a tensor requires gradients, or an int8 product can overflow int32.
    """
    if type(alpha) not in _BUILTIN_REALS or type(beta) not in _BUILTIN_REALS:
        alpha, beta = _convert_scalar(alpha, "alpha"), _convert_scalar(beta, "beta")
    library = get_array_library(a, "a")
    a_layout, a_address = library.describe_array(a)
    device = a_layout.device
    b_layout, b_address = describe_matching_array(b, "b", library, device, "a")
    c_layout, c_address = (
        (None, 0) if out is None else describe_matching_array(out, "out", library, device, "a")
    )
    if beta and out is None:
        raise ValueError(f"out must be given when beta is nonzero, got beta = {beta}")
    misalignments = a_address % VECTOR_BYTES, b_address % VECTOR_BYTES, c_address % VECTOR_BYTES
    call_plan = _build_call_plan(a_layout, b_layout, c_layout, misalignments, beta != 0, precision, out_dtype)
    c_view = call_plan.c.view

    scales: tuple[int, ...] = (0, 0)  # device addresses
    if scale_a is not None or scale_b is not None:
        is_fp8 = call_plan.a.view.data_type is DataType.FP8
        factors, scales = zip(
            *(
                _resolve_scale(scale, name, library, device, is_fp8)
                for name, scale in (("a", scale_a), ("b", scale_b))
            ),
            strict=True,
        )
        alpha *= prod(factors)
    if c_view.data_type.is_integer:
        _require_exact_int8_product(alpha, beta, a_layout.shape[-1])
    if call_plan.negates_alpha:
        alpha = -alpha

    with library.use_stream(device):
        if out is None:
            out, c_address = library.allocate_array(c_view.shape, c_view.data_type, device)
        elif call_plan.plan:
            require_no_overlap(call_plan.a, a_address, call_plan.c, c_address)
            require_no_overlap(call_plan.b, b_address, call_plan.c, c_address)
        for a_offset, b_offset, c_offset in call_plan.offsets:
            assert call_plan.plan
            fields = a_address + a_offset, b_address + b_offset, c_address + c_offset, alpha, beta, *scales
            call_plan.plan.launch(tuple.__new__(Binding, fields))  # faster than the constructor
        return library.finalize_result(out, first_input=a)


def _convert_scalar(scalar: Any, name: str) -> float:
    """Rejects arrays: launch arguments are cached by value, and an array's value can change."""
    if not isinstance(scalar, Real):
        raise TypeError(f"{name} must be a real number, got {type(scalar).__name__}; pass float({name})")
    return float(scalar)


def _resolve_scale(
    scale: Any, operand: str, library: CuPyArrays, device: int, is_fp8: bool
) -> tuple[float, int]:
    """Returns the host factor, and the address of the device factor or 0."""
    if scale is None or isinstance(scale, Real):
        return 1.0 if scale is None else float(scale), 0
    if not is_fp8:
        raise TypeError(f"scale_{operand} must be a number unless the inputs are float8")
    layout, address = describe_matching_array(scale, name := f"scale_{operand}", library, device, "a")
    if find_data_type(layout.dtype) is not DataType.FP32 or any(size != 1 for size in layout.shape):
        raise TypeError(f"{name} must be one float32, got {layout.dtype} of shape {layout.shape}")
    return -1.0 if layout.is_negated else 1.0, address


def _require_exact_int8_product(alpha: float, beta: float, k: int) -> None:
    if not (_is_int32(alpha) and _is_int32(beta)):
        raise ValueError(f"alpha and beta must be 32-bit integers for int8 inputs, got {alpha} and {beta}")
    if abs(alpha) * k * _MAX_INT8_PRODUCT > _MAX_INT32:
        raise ValueError(
            f"an int8 product with K = {k} and alpha = {alpha:g} can overflow int32: |alpha| * K must be "
            f"at most {_MAX_INT32 // _MAX_INT8_PRODUCT}. Split K, or scale the result in a wider dtype"
        )


def _is_int32(scalar: float) -> bool:
    return -(2**31) <= scalar < 2**31 and scalar == int(scalar)


@lru_cache(maxsize=1024)
def _build_call_plan(
    a: ArrayLayout,
    b: ArrayLayout,
    c: ArrayLayout | None,
    misalignments: tuple[int, int, int],
    reads_c: bool,
    precision_name: str | None,
    out_dtype: Any,
) -> _CallPlan:
    data_type = find_data_type(a.dtype)
    if data_type is None or data_type not in signature.INPUT_TYPES:
        supported = ", ".join(str(option.dtype) for option in signature.INPUT_TYPES)
        raise TypeError(f"a has dtype {a.dtype}; matmul supports {supported}")
    if b.dtype != a.dtype:
        raise TypeError(f"a and b must have the same dtype, got {a.dtype} and {b.dtype}")
    precision = signature.select_precision(data_type, precision_name, _find_output_type(c, out_dtype))
    views = (
        View(data_type, a.shape, a.strides, misalignments[0]),
        View(data_type, b.shape, b.strides, misalignments[1]),
        View(precision.output, c.shape, c.strides, misalignments[2])
        if c
        else View.make_contiguous(precision.output, signature.compute_result_shape(a.shape, b.shape)),
    )
    product = signature.describe_product(precision, *views, reads_c)
    plan = plan_gemm(product.layout, get_gpu(a.device)) if product.offsets else None
    negates_alpha = a.is_negated ^ b.is_negated ^ (c is not None and c.is_negated)
    a_footprint, b_footprint, c_footprint = map(Footprint.from_view, ("a", "b", "out"), views)
    return _CallPlan(a_footprint, b_footprint, c_footprint, plan, product.offsets, negates_alpha)


def _find_output_type(c: ArrayLayout | None, out_dtype: Any) -> DataType | None:
    requested = [dtype for dtype in (c and c.dtype, out_dtype) if dtype is not None]
    data_types = {find_data_type(dtype) for dtype in requested}
    if len(data_types) > 1:
        raise TypeError(f"out_dtype must match the dtype of out, {requested[0]}, got {requested[1]}")
    if None in data_types:
        raise TypeError(f"unsupported output dtype {requested[0]}")
    return data_types.pop() if data_types else None
