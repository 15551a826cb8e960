"""Parses a DNNMark config into layers with their shapes and steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tcbench.common.errors import UsageError
from tcbench.core.text_files import parse_file
from tcbench.families.layers.dnnmark.grammar import Section, parse_sections, quote_text
from tcbench.families.layers.dnnmark.steps import Step, build_steps
from tcbench.families.layers.problem import Dimensions

MAX_BYTES = 2**20


@dataclass(frozen=True)
class NetworkLayer:
    index: int
    name: str
    shape: Dimensions
    output_shape: Dimensions
    steps: Sequence[Step]


@dataclass(frozen=True)
class Network:
    layers: Sequence[NetworkLayer]
    warnings: Sequence[str]

    def schedule_steps(self, directions: Sequence[str]) -> list[tuple[NetworkLayer, Step]]:
        """Lists the steps of each direction: forward in file order, backward in reverse order."""
        return [
            (layer, step)
            for direction in directions
            for layer in (self.layers if direction == "forward" else self.layers[::-1])
            for step in layer.steps
            if step.direction == direction
        ]


def read_network(path: Path) -> Network:
    return parse_file(path, parse_network, "a config", MAX_BYTES)


def parse_network(text: str) -> Network:
    warnings: list[str] = []
    global_section, *sections = parse_sections(text, warnings.append)
    if global_section.values["run_mode"] == "none":
        line = global_section.lines.get("run_mode", global_section.line)
        raise UsageError(f"line {line}: run_mode must be standalone or composed")
    if not sections:
        raise UsageError(f"there are no layers after line {global_section.line}")
    layers: list[NetworkLayer] = []
    output_shapes: dict[str, Dimensions] = {}
    for index, section in enumerate(sections):
        shape = _resolve_input_shape(
            section, output_shapes if global_section.values["run_mode"] == "composed" else None
        )
        try:
            steps, output_shape = build_steps(section, shape, warnings.append)
        except UsageError as error:
            raise UsageError(f"line {section.line}: in this [{section.kind}], {error}") from None
        name = section.values["name"]
        layers.append(NetworkLayer(index, name or section.kind, shape, output_shape, steps))
        output_shapes[name] = output_shape
    return Network(layers, warnings)


def _resolve_input_shape(section: Section, output_shapes: Mapping[str, Dimensions] | None) -> Dimensions:
    """`output_shapes` maps the preceding layers' names to their shapes. It is None in standalone mode."""
    values = section.values
    explicit_shape, previous_name = (
        (values["n"], values["c"], values["h"], values["w"]),
        values["previous_layer"],
    )
    if output_shapes is None or previous_name.lower() in ("", "null"):
        if missing := ", ".join(key for key in "nchw" if not values[key]):
            alternative = "" if output_shapes is None else ", or a previous_layer"
            raise UsageError(f"line {section.line}: this [{section.kind}] requires {missing}{alternative}")
        return explicit_shape
    inherited_shape = output_shapes[
        _resolve_layer_name(previous_name, output_shapes, section.lines["previous_layer"])
    ]
    for key, size in zip("nchw", inherited_shape, strict=True):
        if values[key] not in (0, size):
            raise UsageError(
                f"line {section.lines[key]}: {key} is {values[key]}, "
                f"but the output of {quote_text(previous_name)} has {key}={size}; "
                f"omit {key}, or make this an input layer with previous_layer=null"
            )
    return inherited_shape


def _resolve_layer_name(name: str, known_names: Mapping[str, object], line: int) -> str:
    matches = (
        [name]
        if name in known_names
        else [candidate for candidate in known_names if candidate.lower() == name.lower()]
    )
    if len(matches) != 1:
        reason = "more than one earlier layer is" if matches else "no earlier layer is"
        raise UsageError(f"line {line}: {reason} named {quote_text(name)}")
    return matches[0]
