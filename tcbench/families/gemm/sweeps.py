"""Expands shapes into problems, in each selected precision and transposition."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import product
from typing import Any, Self

from tcbench.core.problem import Problem
from tcbench.families.gemm.gemv.problem import Gemv
from tcbench.families.gemm.problem import Gemm
from tcbench.families.gemm.shapes import Shape
from tcbench.gemm.precisions import BASE_PRECISIONS, HGEMM, VARIANT_PRECISIONS, Precision


@dataclass(frozen=True, kw_only=True)
class GemmOptions:
    """The values of the flags of these names. They override a sweep's values, and a shape's override them."""

    trans: Sequence[str] = ()
    variant: Sequence[str] = ()
    batch: int = 1
    alpha: float = 1.0
    beta: float = 0.0

    @classmethod
    def from_mapping(cls, options: Mapping[str, Any]) -> Self:
        """Ignores the options of other groups."""
        return cls(**{each.name: options[each.name] for each in fields(cls) if each.name in options})

    @property
    def has_integer_scalars(self) -> bool:
        return self.alpha % 1 == 0 and self.beta % 1 == 0


@dataclass(frozen=True)
class GemmSweep:
    """`shapes` are all GEMMs, with two-letter transpositions, or all GEMVs, with one-letter ones."""

    shapes: Sequence[Shape]
    precisions: tuple[Precision, ...] = BASE_PRECISIONS
    transpositions: tuple[str, ...] = ("NT",)
    column_major: bool = False
    options: GemmOptions = field(default_factory=GemmOptions)

    def __iter__(self) -> Iterator[Problem]:
        transpositions = self.filter_transpositions(self.options.trans) or self.transpositions
        has_variants = HGEMM in self.precisions and not self.shapes[0].is_gemv
        for precision, shape in product(
            self.precisions + (VARIANT_PRECISIONS if has_variants else ()), self.shapes
        ):
            if self._is_selected(precision, shape):
                for trans in (shape.trans,) if shape.trans else transpositions:
                    yield from self._make_problem(replace(shape, trans=trans), precision)

    def filter_transpositions(self, transpositions: Sequence[str]) -> tuple[str, ...]:
        """Returns the `transpositions` that are valid for this sweep's shapes."""
        return tuple(trans for trans in transpositions if len(trans) == len(self.transpositions[0]))

    def _is_selected(self, precision: Precision, shape: Shape) -> bool:
        selected = (shape.precision,) if shape.precision else self.precisions
        return precision in selected or (HGEMM in selected and precision.variant in self.options.variant)

    def _make_problem(self, shape: Shape, precision: Precision) -> Iterator[Problem]:
        """Yields nothing for a batched GEMV, or for an integer GEMM with a fractional `alpha` or `beta`."""
        if self.column_major and not shape.is_row_major:
            shape = shape.convert_to_row_major()
        assert shape.trans is not None
        batch = shape.batch or self.options.batch
        alpha = self.options.alpha if shape.alpha is None else shape.alpha
        beta = self.options.beta if shape.beta is None else shape.beta
        if precision.output.is_integer and (alpha % 1 or beta % 1):
            return
        if shape.k is not None:
            yield Gemm(shape.m, shape.n, shape.k, shape.trans, batch, precision, alpha, beta)
        elif batch == 1:
            yield Gemv.of(shape.m, shape.n, trans=shape.trans, precision=precision, alpha=alpha, beta=beta)
