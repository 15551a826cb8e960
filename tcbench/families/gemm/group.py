"""The family group of GEMM and GEMV, with their shapes and options."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import override

import tcbench.families.gemm.gemv.implementations
import tcbench.families.gemm.implementations  # noqa: F401  (registers the implementations)
from tcbench.common.errors import UsageError
from tcbench.core.family import FamilyGroup, Option, Sweep, SweepSelection
from tcbench.core.problem import Problem
from tcbench.core.table_headers import TableKind
from tcbench.families.gemm.gemv.problem import FAMILIES as GEMV_FAMILIES
from tcbench.families.gemm.gemv.problem import PRECISIONS as GEMV_PRECISIONS
from tcbench.families.gemm.shape_files import make_gemm_tables
from tcbench.families.gemm.shapes import Shape, parse_size, parse_transpositions
from tcbench.families.gemm.suites import DEFAULT_SWEEPS, SUITES, generate_wide_problems
from tcbench.families.gemm.sweeps import GemmOptions, GemmSweep
from tcbench.gemm.precisions import BASE_PRECISIONS, FAMILIES, VARIANT_PRECISIONS

_VARIANT_TAGS = tuple(precision.variant for precision in VARIANT_PRECISIONS)


class _GemmGroup(FamilyGroup):
    @override
    def list_table_kinds(self, column_major: bool) -> Sequence[TableKind]:
        return make_gemm_tables(column_major)

    @override
    def build_shape_sweeps(self, selection: SweepSelection) -> list[GemmSweep]:
        """Rejects options that cannot apply to the user's shapes."""
        shapes, options = _list_shapes(selection), GemmOptions.from_mapping(selection.options)
        column_major = selection.column_major
        if column_major and not shapes:
            raise UsageError("--column-major requires a GEMM or GEMV shape from --shape or --shapes")
        if selection.shapes and not shapes and not selection.suites and options != GemmOptions():
            raise UsageError("--trans, --variant, --batch, --alpha and --beta apply only to GEMM and GEMV")
        sweeps = []
        if gemm_shapes := [shape for shape in shapes if not shape.is_gemv]:
            sweeps.append(
                GemmSweep(gemm_shapes, BASE_PRECISIONS, ("NN",) if column_major else ("NT",), column_major)
            )
        if gemv_shapes := [shape for shape in shapes if shape.is_gemv]:
            if options.batch > 1:
                raise UsageError("an MxN shape is a GEMV, which has no batch: write Mx1xK for a batched GEMM")
            sweeps.append(GemmSweep(gemv_shapes, GEMV_PRECISIONS, ("N",), column_major))
        if options.trans and not all(sweep.filter_transpositions(options.trans) for sweep in sweeps):
            raise UsageError(
                "--trans must include NN, NT, TN or TT for an MxNxK shape, and N or T for an MxN shape"
            )
        return sweeps

    @override
    def apply_options(self, sweeps: Sequence[Sweep], selection: SweepSelection) -> list[Sweep]:
        options = GemmOptions.from_mapping(selection.options)
        return [replace(each, options=options) if isinstance(each, GemmSweep) else each for each in sweeps]

    @override
    def count_overrides(self, selection: SweepSelection) -> dict[str, int]:
        shapes, options = _list_shapes(selection), GemmOptions.from_mapping(selection.options)
        counts = {}
        if selected := set(options.trans):
            counts["trans"] = sum(shape.trans is not None and {shape.trans} != selected for shape in shapes)
        for name in ("batch", "alpha", "beta"):
            if (value := getattr(options, name)) != getattr(GemmOptions, name):
                counts[name] = sum(getattr(shape, name) not in (None, value) for shape in shapes)
        return counts

    @override
    def find_no_match_hint(
        self, filter: str, selection: SweepSelection, problems: Sequence[Problem], name_parts: Collection[str]
    ) -> str | None:
        if not problems:
            return "a GEMV has no batch, and INT8GEMM requires an integer alpha and beta"
        for variant in _VARIANT_TAGS:
            if variant in filter and variant not in name_parts:
                return f"add --variant {variant} to select that variant of HGEMM"
        if "INT8" in filter.upper() and not GemmOptions.from_mapping(selection.options).has_integer_scalars:
            return "INT8GEMM is exact, so alpha and beta must be integers"
        return None


def _list_shapes(selection: SweepSelection) -> list[Shape]:
    return [shape for shape in selection.shapes if isinstance(shape, Shape)]


def _parse_scalar(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    raise UsageError(f"{text!r} is not a finite number")


GROUP = _GemmGroup(
    names=(*FAMILIES, *GEMV_FAMILIES),
    default_sweeps=DEFAULT_SWEEPS,
    suites=SUITES,
    generate_wide_problems=generate_wide_problems,
    options=(
        Option(
            "trans",
            "from NN, NT, TN, TT and, for a GEMV, N, T; or all (default: NT and N)",
            "LIST",
            parse_transpositions,
        ),
        Option(
            "variant", "add this variant of HGEMM (repeatable)", choices=_VARIANT_TAGS, is_repeatable=True
        ),
        Option("batch", "matrices in a strided batch", "N", parse_size),
        Option("alpha", "scales A @ B (default: 1)", "X", _parse_scalar),
        Option("beta", "scales the initial C (default: 0)", "X", _parse_scalar),
    ),
    precision_tags=dict.fromkeys(FAMILIES, _VARIANT_TAGS),
)
