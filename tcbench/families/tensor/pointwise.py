"""The POINTWISE family. References use mathematical identities instead of the function under test."""

from dataclasses import dataclass, replace
from math import e, log, log2, pi, sqrt
from typing import Any, override

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.core.implementation import Allocated
from tcbench.families.tensor.elementwise import LAYOUTS, Elementwise, ElementwiseSpec
from tcbench.families.tensor.problem import FLOAT_DTYPES, NUMERIC_DTYPES, Function, store_values
from tcbench.families.tensor.references import reduce_rows

SCALAR = 3  # the argument of operations that take a scalar
LIMIT, EXPONENT, WEIGHT = 1, 1.5, 0.25
_UNARY, _BINARY, _TERNARY = (("normal",) * count for count in (1, 2, 3))
_ROUNDING_OFFSET = 1.5 * 2**52  # a float64 of this magnitude has no fractional bits


def _make_call(name: str, *scalars: float, **options: float) -> Function:
    """Returns a function that calls the library function `name`, with its last array as `out`."""
    return lambda library, *arrays: getattr(library, name)(*arrays[:-1], *scalars, out=arrays[-1], **options)


def _make_spec(
    array_function: Function | str,
    torch_function: Function | str,
    reference: Function,
    domains: tuple[str, ...] = _UNARY,
    dtypes: tuple[str, ...] = NUMERIC_DTYPES,
    variants: tuple[str, ...] = LAYOUTS,
    **spec_fields: Any,
) -> ElementwiseSpec:
    array_function, torch_function = (
        _make_call(function) if isinstance(function, str) else function
        for function in (array_function, torch_function)
    )
    return ElementwiseSpec(
        array_function, torch_function, variants, dtypes, reference, domains, **spec_fields
    )


def _make_approximate_spec(
    array_function: Function | str, torch_function: Function | str, reference: Function, *domains: str
) -> ElementwiseSpec:
    return _make_spec(
        array_function,
        torch_function,
        reference,
        domains or _UNARY,
        FLOAT_DTYPES,
        rounding_count=1,
        is_approximate=True,
    )


def _make_fused_spec(
    spec: ElementwiseSpec, step_count: int, error_scale: Function | None = None
) -> ElementwiseSpec:
    """Marks an operation that NumPy and CuPy lack as a sequence of `step_count` array operations."""
    return replace(
        spec, rounding_count=step_count, flops_per_element=step_count, error_scale=error_scale, is_fused=True
    )


def _make_fill_spec(value: int) -> ElementwiseSpec:
    functions = (lambda xp, out: out.fill(value), lambda torch, out: out.fill_(value))
    return _make_spec(
        *functions, lambda xp: value, (), variants=("contiguous", "strided"), flops_per_element=0
    )


def _make_comparison_specs(name: str, array_name: str, signs: tuple[int, ...]) -> dict[str, ElementwiseSpec]:
    """`signs` lists the signs of `a - b` for which the comparison is true."""

    def compute_comparison(xp: ArrayModule, a: Array, b: Array = SCALAR) -> Array:
        sign = xp.sign(a - b)
        return (sign == signs[0]) | (sign == signs[-1])

    spec = _make_spec(
        array_name,
        name,
        compute_comparison,
        ("integer",) * 2,
        variants=LAYOUTS[:-1],
        output_type=DataType.BOOL,
    )
    scalar_spec = replace(
        spec,
        array_function=_make_call(array_name, SCALAR),
        torch_function=_make_call(name, SCALAR),
        domains=("integer",),
    )
    return {name: spec, f"{name}_value": _exclude_broadcast(scalar_spec)}


def _exclude_broadcast(spec: ElementwiseSpec) -> ElementwiseSpec:
    """PyTorch would resize the output to the shape of its only input."""
    return replace(spec, variants=tuple(variant for variant in spec.variants if variant != "broadcast"))


def _truncate_values(xp: ArrayModule, a: Array) -> Array:
    return a.astype(xp.int64).astype(xp.float64)


def _select_max(xp: ArrayModule, a: Array, b: Array) -> Array:
    return xp.where(a > b, a, b)


def _select_min(xp: ArrayModule, a: Array, b: Array) -> Array:
    return xp.where(a < b, a, b)


_UNARY_SPECS = {
    "add": _make_spec(
        _make_call("add", SCALAR), _make_call("add", SCALAR), lambda xp, a: a + SCALAR, rounding_count=1
    ),
    "sub": _make_spec(
        _make_call("subtract", SCALAR), _make_call("sub", SCALAR), lambda xp, a: a - SCALAR, rounding_count=1
    ),
    "mul": _make_spec(
        _make_call("multiply", SCALAR), _make_call("mul", SCALAR), lambda xp, a: a * SCALAR, rounding_count=1
    ),
    "div": _make_approximate_spec(
        _make_call("divide", SCALAR), _make_call("div", SCALAR), lambda xp, a: a * (1 / SCALAR)
    ),
    "cmax_value": _make_spec(
        _make_call("maximum", LIMIT), _make_call("clamp", min=LIMIT), lambda xp, a: _select_max(xp, a, LIMIT)
    ),
    "cmin_value": _make_spec(
        _make_call("minimum", LIMIT), _make_call("clamp", max=LIMIT), lambda xp, a: _select_min(xp, a, LIMIT)
    ),
    "clamp": _make_spec(
        _make_call("clip", -LIMIT, LIMIT),
        _make_call("clamp", -LIMIT, LIMIT),
        lambda xp, a: _select_min(xp, _select_max(xp, a, -LIMIT), LIMIT),
    ),
    "abs": _make_spec("absolute", "abs", lambda xp, a: _select_max(xp, a, 0 - a)),
    "sign": _make_spec("sign", "sign", lambda xp, a: xp.where(a == 0, a, xp.copysign(1.0, a)), ("integer",)),
    "neg": _make_spec("negative", "neg", lambda xp, a: 0 - a),
    "cinv": _make_approximate_spec("reciprocal", "reciprocal", lambda xp, a: a / (a * a), "nonzero"),
    "sqrt": _make_approximate_spec("sqrt", "sqrt", lambda xp, a: xp.exp(xp.log(a) / 2), "positive"),
    "rsqrt": _make_fused_spec(
        _make_approximate_spec(
            lambda xp, a, out: xp.reciprocal(xp.sqrt(a), out=out),
            "rsqrt",
            lambda xp, a: xp.exp(xp.log(a) / -2),
            "positive",
        ),
        2,
    ),
    "exp": _make_approximate_spec("exp", "exp", lambda xp, a: xp.exp2(a * log2(e))),
    "log": _make_approximate_spec("log", "log", lambda xp, a: xp.log2(a) * log(2), "positive"),
    "log1p": _make_approximate_spec("log1p", "log1p", lambda xp, a: xp.log(1 + a), "unit"),
    "sigmoid": _make_fused_spec(
        _make_approximate_spec(
            lambda xp, a, out: xp.reciprocal(1 + xp.exp(-a), out=out),
            "sigmoid",
            lambda xp, a: (1 + xp.tanh(a / 2)) / 2,
        ),
        3,
    ),
    "sin": _make_approximate_spec("sin", "sin", lambda xp, a: xp.cos(a - pi / 2)),
    "cos": _make_approximate_spec("cos", "cos", lambda xp, a: xp.sin(a + pi / 2)),
    "tan": _make_approximate_spec("tan", "tan", lambda xp, a: xp.sin(a) / xp.cos(a), "unit"),
    "asin": _make_approximate_spec("arcsin", "asin", lambda xp, a: xp.arctan2(a, xp.sqrt(1 - a * a)), "unit"),
    "acos": _make_approximate_spec("arccos", "acos", lambda xp, a: xp.arctan2(xp.sqrt(1 - a * a), a), "unit"),
    "atan": _make_approximate_spec("arctan", "atan", lambda xp, a: xp.arctan2(a, 1.0)),
    "sinh": _make_approximate_spec("sinh", "sinh", lambda xp, a: (xp.exp(a) - 1 / xp.exp(a)) / 2),
    "cosh": _make_approximate_spec("cosh", "cosh", lambda xp, a: (xp.exp(a) + 1 / xp.exp(a)) / 2),
    "tanh": _make_approximate_spec("tanh", "tanh", lambda xp, a: 1 - 2 / (xp.exp(2 * a) + 1)),
    "ceil": _make_spec(
        "ceil", "ceil", lambda xp, a: (t := _truncate_values(xp, a)) + (t < a), dtypes=FLOAT_DTYPES
    ),
    "floor": _make_spec(
        "floor", "floor", lambda xp, a: (t := _truncate_values(xp, a)) - (t > a), dtypes=FLOAT_DTYPES
    ),
    "round": _make_spec(
        "rint", "round", lambda xp, a: (a + _ROUNDING_OFFSET) - _ROUNDING_OFFSET, dtypes=FLOAT_DTYPES
    ),
    "trunc": _make_spec("trunc", "trunc", _truncate_values, dtypes=FLOAT_DTYPES),
    "frac": _make_spec(
        lambda xp, a, out: xp.subtract(a, xp.trunc(a), out=out),
        "frac",
        lambda xp, a: a - _truncate_values(xp, a),
        dtypes=FLOAT_DTYPES,
        is_fused=True,
    ),
    "pow": _make_approximate_spec(
        _make_call("power", EXPONENT), _make_call("pow", EXPONENT), lambda xp, a: a * xp.sqrt(a), "positive"
    ),
    "tpow": _make_approximate_spec(
        lambda xp, a, out: xp.power(SCALAR, a, out=out),
        lambda torch, a, out: torch.pow(SCALAR, a, out=out),
        lambda xp, a: xp.exp(a * log(SCALAR)),
    ),
}


def _compute_cadd_scale(xp: ArrayModule, a: Array, b: Array) -> Array:
    return xp.abs(a) + SCALAR * xp.abs(b)


def _run_addcmul(xp: ArrayModule, a: Array, b: Array, c: Array, out: Array) -> None:
    xp.add(a, b * c * SCALAR, out=out)


_ADDCMUL = _make_fused_spec(
    _make_spec(
        _run_addcmul, _make_call("addcmul", value=SCALAR), lambda xp, a, b, c: a + SCALAR * b * c, _TERNARY
    ),
    3,
    lambda xp, a, b, c: _compute_cadd_scale(xp, a, b * c),
)

_MULTI_INPUT_SPECS = {
    "cadd": _make_fused_spec(
        _make_spec(
            lambda xp, a, b, out: xp.add(a, b * SCALAR, out=out),
            _make_call("add", alpha=SCALAR),
            lambda xp, a, b: a + SCALAR * b,
            _BINARY,
        ),
        2,
        _compute_cadd_scale,
    ),
    "csub": _make_fused_spec(
        _make_spec(
            lambda xp, a, b, out: xp.subtract(a, b * SCALAR, out=out),
            _make_call("sub", alpha=SCALAR),
            lambda xp, a, b: a - SCALAR * b,
            _BINARY,
        ),
        2,
        _compute_cadd_scale,
    ),
    "cmul": _make_spec("multiply", "mul", lambda xp, a, b: a * b, _BINARY, rounding_count=1),
    "cdiv": _make_spec(
        "divide", "div", lambda xp, a, b: a / b, ("normal", "nonzero"), FLOAT_DTYPES, rounding_count=1
    ),
    "cpow": _make_approximate_spec(
        "power", "pow", lambda xp, a, b: xp.exp(b * xp.log(a)), "positive", "nonzero"
    ),
    "cmax": _make_spec("maximum", "maximum", _select_max, _BINARY),
    "cmin": _make_spec("minimum", "minimum", _select_min, _BINARY),
    "atan2": _make_approximate_spec(
        "arctan2",
        "atan2",
        lambda xp, a, b: xp.arctan(a / b) + (b < 0) * xp.copysign(pi, a),
        "nonzero",
        "nonzero",
    ),
    "lerp": _make_fused_spec(
        _make_spec(
            lambda xp, a, b, out: xp.add(a, (b - a) * WEIGHT, out=out),
            _make_call("lerp", WEIGHT),
            lambda xp, a, b: (1 - WEIGHT) * a + WEIGHT * b,
            _BINARY,
            FLOAT_DTYPES,
        ),
        3,
        lambda xp, a, b: xp.abs(a) + WEIGHT * xp.abs(b),
    ),
    "addcmul": _ADDCMUL,
    "addcdiv": _make_fused_spec(
        _make_spec(
            lambda xp, a, b, c, out: xp.add(a, b / c * SCALAR, out=out),
            _make_call("addcdiv", value=SCALAR),
            lambda xp, a, b, c: a + SCALAR * b / c,
            ("normal", "normal", "nonzero"),
            FLOAT_DTYPES,
        ),
        3,
        lambda xp, a, b, c: _compute_cadd_scale(xp, a, b / c),
    ),
    "addr": replace(
        _ADDCMUL,
        torch_function=lambda torch, a, b, c, out: torch.addr(a, b[:, 0], c[0], alpha=SCALAR, out=out),
        variants=("contiguous", "transposed", "in_place"),
        dtypes=FLOAT_DTYPES,
        compute_shapes=lambda rows, columns: [(rows, columns), (rows, 1), (1, columns), (rows, columns)],
    ),
}


def _compute_cross_terms(xp: ArrayModule, a: Array, b: Array) -> tuple[Array, Array]:
    return xp.roll(a, -1, 1) * xp.roll(b, 1, 1), xp.roll(a, 1, 1) * xp.roll(b, -1, 1)


def _compute_diagonal_offsets(xp: ArrayModule, a: Array) -> Array:
    """Returns each element's column index minus its row index."""
    return xp.arange(a.shape[1]) - xp.arange(a.shape[0])[:, None]


def _extract_diagonal(xp: ArrayModule, a: Array) -> Array:
    return a.ravel()[:: a.shape[1] + 1][: min(a.shape)]


def _run_renorm(xp: ArrayModule, a: Array, out: Array) -> None:
    norms = xp.linalg.norm(a.astype(xp.float32, copy=False), axis=1, keepdims=True)
    limit = sqrt(a.shape[1])
    xp.multiply(a, limit / xp.maximum(norms, limit), out=out)


def _make_structured_spec(
    array_function: Function, torch_function: Function | str, reference: Function, **spec_fields: Any
) -> ElementwiseSpec:
    return _make_spec(
        array_function,
        torch_function,
        reference,
        **{"variants": ("contiguous",), "dtypes": FLOAT_DTYPES} | spec_fields,
    )


def _count_triangle_elements(rows: int, columns: int) -> int:
    """Counts the elements on and below the diagonal."""
    side = min(rows, columns)
    return side * (side + 1) // 2 + (rows - side) * columns


_STRUCTURED_SPECS = {
    "cross": _make_structured_spec(
        lambda xp, a, b, out: Allocated((out, xp.cross(a, b))),
        _make_call("cross", dim=1),
        lambda xp, a, b: xp.subtract(*_compute_cross_terms(xp, a, b)),
        domains=_BINARY,
        rounding_count=2,
        error_scale=lambda xp, a, b: sum(map(xp.abs, _compute_cross_terms(xp, a, b))),
        flops_per_element=3,
    ),
    "tril": _make_structured_spec(
        lambda xp, a, out: Allocated((out, xp.tril(a))),
        "tril",
        lambda xp, a: a * (_compute_diagonal_offsets(xp, a) <= 0),
        count_read_elements=_count_triangle_elements,
        flops_per_element=0,
    ),
    "triu": _make_structured_spec(
        lambda xp, a, out: Allocated((out, xp.triu(a))),
        "triu",
        lambda xp, a: a * (_compute_diagonal_offsets(xp, a) >= 0),
        count_read_elements=lambda rows, columns: _count_triangle_elements(columns, rows),
        flops_per_element=0,
    ),
    "diag": _make_structured_spec(
        lambda xp, a, out: store_values(out, a.diagonal()),
        lambda torch, a, out: store_values(out, a.diagonal()),
        _extract_diagonal,
        compute_shapes=lambda *shape: [shape, (min(shape),)],
        count_read_elements=min,
        flops_per_element=0,
    ),
    "trace": _make_structured_spec(
        lambda xp, a, out: Allocated((out, a.trace())),
        lambda torch, a, out: Allocated((out, a.trace())),
        lambda xp, a: reduce_rows(xp.add, _extract_diagonal(xp, a)[None]),
        dtypes=("fp32", "fp64"),
        compute_shapes=lambda *shape: [shape, (1, 1)],
        count_read_elements=min,
        rounding_count=8,  # relative to the sum of magnitudes, which far exceeds the partial sums
        error_scale=lambda xp, a: reduce_rows(xp.add, xp.abs(_extract_diagonal(xp, a)[None])),
    ),
    # Rows are scaled down to a norm of √columns, which about half of them exceed.
    "renorm": _make_structured_spec(
        _run_renorm,
        lambda torch, a, out: torch.renorm(a, 2, 0, sqrt(a.shape[1]), out=out),
        lambda xp, a: a / xp.sqrt(_select_max(xp, reduce_rows(xp.add, a * a) / a.shape[1], 1.0)),
        dtypes=("fp32", "fp16"),
        rounding_count=2,
        sums_rows=True,
        flops_per_element=3,
    ),
}

TABLE = {
    "fill": _make_fill_spec(SCALAR),
    "zero": _make_fill_spec(0),
    **{name: _exclude_broadcast(spec) for name, spec in _UNARY_SPECS.items()},
    **_MULTI_INPUT_SPECS,
    **_make_comparison_specs("lt", "less", (-1,)),
    **_make_comparison_specs("le", "less_equal", (-1, 0)),
    **_make_comparison_specs("gt", "greater", (1,)),
    **_make_comparison_specs("ge", "greater_equal", (0, 1)),
    **_make_comparison_specs("eq", "equal", (0,)),
    **_make_comparison_specs("ne", "not_equal", (-1, 1)),
    **_STRUCTURED_SPECS,
}


@dataclass(frozen=True)
class Pointwise(Elementwise):
    FAMILY, TABLE = "POINTWISE", TABLE

    @override
    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_argument(
            self.operation != "cross" or self.columns == 3, f"columns must be 3, got {self.columns}"
        )
