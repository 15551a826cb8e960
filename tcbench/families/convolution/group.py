"""The family group of CONV, with its shapes and options."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import groupby
from typing import override

import tcbench.families.convolution.implementations  # noqa: F401  (registers the implementations)
from tcbench.common.errors import UsageError
from tcbench.common.suggestions import format_suggestion
from tcbench.common.validation import parse_choices
from tcbench.core.family import FamilyGroup, Option, Sweep, SweepSelection
from tcbench.core.problem import Problem
from tcbench.core.table_headers import TableKind
from tcbench.families.convolution.problem import DIRECTIONS, FAMILY, LAYOUTS, PRECISIONS, Convolution
from tcbench.families.convolution.shape_files import CONVOLUTION_TABLE, ModelLayer
from tcbench.families.convolution.suites import DEFAULT_SWEEPS, SUITES
from tcbench.families.convolution.sweeps import ConvolutionOptions, ConvolutionSweep

_CHOICES: dict[str, Sequence[str]] = {
    "direction": DIRECTIONS,
    "precision": tuple(PRECISIONS),
    "layout": LAYOUTS,
}
_MAX_LISTED_MODELS = 20


class _ConvolutionGroup(FamilyGroup):
    @override
    def list_table_kinds(self, column_major: bool) -> Sequence[TableKind]:
        return (CONVOLUTION_TABLE,)

    @override
    def build_shape_sweeps(self, selection: SweepSelection) -> list[ConvolutionSweep]:
        return [
            ConvolutionSweep([layer.convolution for layer in layers], overrides=overrides)
            for overrides, layers in groupby(_select_layers(selection), key=lambda layer: layer.forms)
        ]

    @override
    def apply_options(self, sweeps: Sequence[Sweep], selection: SweepSelection) -> list[Sweep]:
        options = _read_options(selection)
        if options != ConvolutionOptions() and not any(
            isinstance(sweep, ConvolutionSweep) for sweep in sweeps
        ):
            raise UsageError("the --conv-* flags require convolutions from --shapes or --suite")
        return [
            each.apply_options(options) if isinstance(each, ConvolutionSweep) else each for each in sweeps
        ]

    @override
    def count_overrides(self, selection: SweepSelection) -> dict[str, int]:
        layers, options = _select_layers(selection), _read_options(selection)
        counts = {}
        for attribute in _CHOICES:
            if selected := set(getattr(options, f"{attribute}s")):
                overrides = (set(getattr(layer.forms, f"{attribute}s")) for layer in layers)
                counts[f"conv-{attribute}"] = sum(bool(values) and values != selected for values in overrides)
        return counts

    @override
    def find_no_match_hint(
        self, filter: str, selection: SweepSelection, problems: Sequence[Problem], name_parts: Collection[str]
    ) -> str | None:
        if any(isinstance(problem, Convolution) for problem in problems):
            for attribute, choices in _CHOICES.items():
                if missing := [choice for choice in choices if choice in filter and choice not in name_parts]:
                    return f"add --conv-{attribute} {','.join(missing)} to select those convolutions"
        return None


def _read_options(selection: SweepSelection) -> ConvolutionOptions:
    return ConvolutionOptions(*(selection.options.get(f"conv_{attribute}", ()) for attribute in _CHOICES))


def _select_layers(selection: SweepSelection) -> list[ModelLayer]:
    layers = [shape for shape in selection.shapes if isinstance(shape, ModelLayer)]
    known_models = dict.fromkeys(layer.model.lower() for layer in layers if layer.model)
    selected_models = [model.lower() for model in selection.models]
    for model in selected_models:
        if not known_models:
            raise UsageError("--model requires --shapes with convolutions and a column named model or set")
        if model not in known_models:
            hint = format_suggestion(model, known_models, "the models are", _MAX_LISTED_MODELS)
            raise UsageError(f"the shapes have no model named {model!r}{hint}")
    return [layer for layer in layers if not selected_models or layer.model.lower() in selected_models]


GROUP = _ConvolutionGroup(
    names=(FAMILY,),
    default_sweeps=DEFAULT_SWEEPS,
    suites=SUITES,
    options=[
        Option(
            f"conv_{attribute}",
            f"of convolutions: from {', '.join(choices)}; or all (default for --shapes: {choices[0]})",
            "LIST",
            partial(parse_choices, choices),
        )
        for attribute, choices in _CHOICES.items()
    ],
)
