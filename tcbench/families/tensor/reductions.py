"""The REDUCE and SCAN families. Sums and products accumulate fp16 in FP32, and int32 in int64."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import sqrt
from typing import Any, override

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.core.implementation import Allocated
from tcbench.core.problem import Expected, Operand
from tcbench.families.tensor.problem import (
    FLOAT_DTYPES,
    NUMERIC_DTYPES,
    Function,
    OperationSpec,
    store_values,
)
from tcbench.families.tensor.references import compute_sum_error_bound, reduce_rows, scan_rows
from tcbench.families.tensor.slices import (
    AXIS_FIRST_VARIANTS,
    AXIS_VARIANTS,
    WHOLE_FIRST_VARIANTS,
    SlicedProblem,
)

_FINALIZE_ROUNDOFFS = 16  # for a division or a root, and the rounding of its exponent
_MAX_INTEGER_TERMS = 2**16  # few enough that one dropped term is detectable after a root
_INEXACT_FACTOR_COUNT = 64  # per product; the other factors are ±1, which prevents overflow
_LARGE_MEAN = 256
_MAX_FP16_SUM_STDDEV = 65504 / 9  # the largest fp16 value is 9 standard deviations


@dataclass(frozen=True)
class ReductionSpec(OperationSpec):
    """The reference reduces `compute_terms(xp, *inputs)` with `combine`, then calls `finalize(total, n)`."""

    combine: str = "add"
    compute_terms: Function = lambda xp, a: a
    finalize: Function = lambda total, n: total
    input_names: str = "a"
    is_centred: bool = False  # subtracts each slice's mean first
    keeps_type: bool = False  # otherwise the output has the accumulator type
    has_indices: bool = False


@dataclass(frozen=True)
class _ReductionProblem(SlicedProblem[ReductionSpec]):
    @override
    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_argument(
            self.slice_length > 1 or not self.spec.is_centred,
            f"variant {self.variant!r} must reduce at least 2 elements, got {self.slice_length}",
        )

    @property
    def out_length(self) -> int:
        return 1

    @cached_property
    @override
    def operands(self) -> Mapping[str, Operand]:
        spec, out_shape = self.spec, self.get_resized_shape(self.out_length)
        operands = dict.fromkeys(spec.input_names, Operand.contiguous(self.data_type, self.shape))
        out_type = self.data_type if spec.keeps_type else self.accumulator
        operands["out"] = Operand.contiguous(out_type, out_shape, "output")
        if spec.has_indices:
            operands["indices"] = Operand.contiguous(DataType.INT64, out_shape, "output")
        return operands

    @property
    @override
    def flops(self) -> int:
        return self.element_count * len(self.spec.input_names)

    @property
    @override
    def input_patterns(self) -> tuple[str, ...]:
        if self.data_type is DataType.BOOL:
            return "uniform", "last_differs"
        if self.spec.is_centred:
            return ("large_mean",)
        return ("integers",) if self.spec.combine == "add" and not self.data_type.is_integer else ()

    @override
    def generate_inputs(self, pattern: str, xp: ArrayModule, rng: Any) -> Mapping[str, Array]:
        shape = (self.element_count // self.slice_length, self.slice_length)
        if self.data_type is DataType.BOOL:
            rows = [self._generate_booleans(pattern, xp, rng, shape)]
        elif pattern == "integers":
            is_nonzero = self._generate_sparse_mask(xp, rng, shape, _MAX_INTEGER_TERMS)
            is_nonzero[:, 0] = is_nonzero[:, -1] = True
            rows = [self._generate_signs(xp, rng, shape) * is_nonzero for _ in self.spec.input_names]
        elif self.spec.combine == "multiply":
            is_inexact = self._generate_sparse_mask(xp, rng, shape, _INEXACT_FACTOR_COUNT)
            rows = [
                self._generate_signs(xp, rng, shape)
                * (1 + is_inexact * self.generate_normal(xp, rng, shape) / 16)
            ]
        else:
            rows = [self.generate_normal(xp, rng, shape) for _ in self.spec.input_names]
            if pattern == "large_mean":
                rows[0] += _LARGE_MEAN
            elif self.operands["out"].data_type is DataType.FP16:
                rows[0] *= min(1.0, _MAX_FP16_SUM_STDDEV / sqrt(self.slice_length))
        return dict(zip(self.spec.input_names, map(self.convert_from_rows, rows), strict=True))

    def _generate_sparse_mask(self, xp: ArrayModule, rng: Any, shape: tuple[int, int], count: float) -> Array:
        """Returns a mask with about `count` true elements per row."""
        return self.generate_uniform(xp, rng, shape) < count / self.slice_length

    def _generate_signs(self, xp: ArrayModule, rng: Any, shape: tuple[int, int]) -> Array:
        return xp.copysign(1.0, self.generate_normal(xp, rng, shape))

    def _generate_booleans(self, pattern: str, xp: ArrayModule, rng: Any, shape: tuple[int, int]) -> Array:
        """Nearly all elements are the reduction's identity, so that an implementation cannot exit early."""
        is_absorbing = self._generate_sparse_mask(xp, rng, shape, 0.5 if pattern == self.timed_pattern else 0)
        if pattern == "last_differs":
            is_absorbing[:, -1] = True
        return (is_absorbing if self.spec.combine == "maximum" else ~is_absorbing).astype(xp.float32)

    @override
    def compute_expected(
        self, pattern: str, xp: ArrayModule, inputs: Mapping[str, Array]
    ) -> Mapping[str, Expected]:
        spec, n, roundoff = self.spec, self.slice_length, self.accumulator.roundoff
        rows = [self.convert_to_rows(xp, array) for array in inputs.values()]
        mean = reduce_rows(xp.add, rows[0]) / n if spec.is_centred else None
        terms = spec.compute_terms(xp, *rows if mean is None else [rows[0] - mean])
        total = (reduce_rows if self.out_length == 1 else scan_rows)(getattr(xp, spec.combine), terms)
        values = spec.finalize(total, n)
        if spec.combine in ("maximum", "minimum") or self.data_type.is_integer:
            expected = {"out": Expected(self.convert_from_rows(values), 0.0)}
            if spec.has_indices:  # the index of any tied extremum is correct
                gather = partial(self.gather_elements, xp, rows[0])
                expected["indices"] = Expected(values, 0.0, derive=lambda outputs: gather(outputs["indices"]))
            return expected

        out_type = self.operands["out"].data_type
        bound = (out_type.roundoff + _FINALIZE_ROUNDOFFS * roundoff) * xp.abs(values) + out_type.min_subnormal
        if spec.combine == "multiply":
            bound += 2 * _INEXACT_FACTOR_COUNT * roundoff * xp.abs(values)
        elif pattern != "integers":
            error = compute_sum_error_bound(xp, self.accumulator, terms, total)
            if mean is not None:  # rounding a running mean is equivalent to perturbing each element
                error += (xp.sqrt(total) + 4 * roundoff * sqrt(n) * xp.abs(mean)) ** 2 - total
            bound += spec.finalize(total + error, n) - values
        return {"out": Expected(self.convert_from_rows(values), self.convert_from_rows(bound))}


# NumPy and CuPy allocate a reduction's result: with `out`, CuPy adds a copy, and its `min` fails.
def _make_accumulation_spec(
    name: str, dtypes: tuple[str, ...] = FLOAT_DTYPES, **spec_fields: Any
) -> ReductionSpec:
    return ReductionSpec(
        lambda xp, a, out, axis: Allocated((out, getattr(a, name)(axis, out.dtype, keepdims=True))),
        lambda torch, a, out, axis: getattr(torch, name)(a, axis, True, dtype=out.dtype, out=out),
        WHOLE_FIRST_VARIANTS,
        dtypes,
        **spec_fields,
    )


def _make_extremum_spec(
    name: str, torch_name: str, combine: str, dtypes: tuple[str, ...] = NUMERIC_DTYPES
) -> ReductionSpec:
    return ReductionSpec(
        lambda xp, a, out, axis: Allocated((out, getattr(a, name)(axis, keepdims=True))),
        lambda torch, a, out, axis: getattr(torch, torch_name)(a, axis, True, out=out),
        WHOLE_FIRST_VARIANTS,
        dtypes,
        combine,
        keeps_type=True,
    )


def _make_indexed_extremum_spec(name: str, combine: str) -> ReductionSpec:
    def run_array(xp: ArrayModule, a: Array, out: Array, indices: Array, axis: int) -> Allocated:
        extrema, extremum_indices = (
            getattr(a, method)(axis, keepdims=True) for method in (name, f"arg{name}")
        )
        return Allocated((out, extrema), (indices, extremum_indices))

    def run_torch(torch: Any, a: Array, out: Array, indices: Array, axis: int) -> None:
        getattr(torch, name)(a, axis, True, out=(out, indices))

    return ReductionSpec(
        run_array, run_torch, AXIS_VARIANTS, NUMERIC_DTYPES, combine, keeps_type=True, has_indices=True
    )


def _make_dispersion_spec(name: str, power: float) -> ReductionSpec:
    return ReductionSpec(
        lambda xp, a, out, axis: getattr(_widen_input(a, out), name)(axis, out=out, ddof=1, keepdims=True),
        lambda torch, a, out, axis: getattr(torch, name)(a, axis, keepdim=True, out=out),
        WHOLE_FIRST_VARIANTS,
        FLOAT_DTYPES,
        compute_terms=lambda xp, deviation: deviation * deviation,
        finalize=lambda total, n: (total / (n - 1)) ** power,
        is_centred=True,
    )


def _make_norm_spec(p: int) -> ReductionSpec:
    return ReductionSpec(
        lambda xp, a, out, axis: Allocated(
            (out, xp.linalg.norm(_widen_input(a, out), p, axis, keepdims=True))
        ),
        lambda torch, a, out, axis: torch.linalg.vector_norm(a, p, axis, True, dtype=out.dtype, out=out),
        WHOLE_FIRST_VARIANTS,
        FLOAT_DTYPES,
        compute_terms=lambda xp, a: xp.abs(a) ** float(p) * (a != 0),
        finalize=lambda total, n: total ** (1 / max(p, 1)),
    )


def _widen_input(a: Array, out: Array) -> Array:
    """NumPy and CuPy would otherwise compute a mean or squares in fp16."""
    return a.astype(out.dtype, copy=False)


def _run_dot(xp: ArrayModule, a: Array, b: Array, out: Array, axis: int) -> Allocated:
    if a.dtype != xp.float16:
        return Allocated((out, xp.dot(a, b)))
    # CuPy's dot accumulates fp16 products in fp16.
    return Allocated((out, xp.multiply(a, b, dtype=xp.float32).sum().astype(xp.float16)))


_NORM = _make_norm_spec(2)
_REDUCTIONS = {
    "sum": _make_accumulation_spec("sum", NUMERIC_DTYPES),
    "mean": _make_accumulation_spec("mean", finalize=lambda total, n: total / n),
    "prod": _make_accumulation_spec("prod", combine="multiply"),
    "max": _make_extremum_spec("max", "amax", "maximum"),
    "min": _make_extremum_spec("min", "amin", "minimum"),
    "max_indices": _make_indexed_extremum_spec("max", "maximum"),
    "min_indices": _make_indexed_extremum_spec("min", "minimum"),
    "all": _make_extremum_spec("all", "all", "minimum", ("bool",)),
    "any": _make_extremum_spec("any", "any", "maximum", ("bool",)),
    "var": _make_dispersion_spec("var", 1.0),
    "std": _make_dispersion_spec("std", 0.5),
    "norm": _NORM,
    **{f"norm{p}": _make_norm_spec(p) for p in (0, 1, 3)},
    "dist": replace(
        _NORM,
        array_function=lambda xp, a, b, out, axis: _NORM.array_function(xp, a - b, out, axis),
        torch_function=lambda torch, a, b, out, axis: Allocated((out, torch.dist(a, b))),
        variants=("whole",),
        dtypes=("fp32", "fp64"),
        compute_terms=lambda xp, a, b: (a - b) * (a - b),
        input_names="ab",
    ),
    "dot": ReductionSpec(
        _run_dot,
        lambda torch, a, b, out, axis: torch.dot(a, b, out=out[0]),
        ("whole",),
        FLOAT_DTYPES,
        compute_terms=lambda xp, a, b: a * b,
        input_names="ab",
        keeps_type=True,
    ),
}


@dataclass(frozen=True)
class Reduce(_ReductionProblem):
    """`out` keeps the reduced axis, with a length of 1."""

    FAMILY, TABLE = "REDUCE", _REDUCTIONS


def _make_scan_spec(name: str, combine: str, dtypes: tuple[str, ...]) -> ReductionSpec:
    def run_scan(library: Any, a: Array, out: Array, axis: int) -> None:
        if a.dtype == library.float16:
            store_values(out, getattr(library, name)(a, axis, dtype=library.float32))
        else:
            getattr(library, name)(a, axis, dtype=a.dtype, out=out)

    return ReductionSpec(run_scan, run_scan, AXIS_FIRST_VARIANTS, dtypes, combine, keeps_type=True)


_SCANS = {
    "cumsum": _make_scan_spec("cumsum", "add", NUMERIC_DTYPES),
    "cumprod": _make_scan_spec("cumprod", "multiply", FLOAT_DTYPES),
}


@dataclass(frozen=True)
class Scan(_ReductionProblem):
    """An inclusive scan, rounded to the input type."""

    FAMILY, TABLE = "SCAN", _SCANS

    @property
    @override
    def out_length(self) -> int:
        return self.slice_length
