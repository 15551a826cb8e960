"""Parses the text of a `.dnnmark` file into sections of validated values."""

import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tcbench.common.errors import UsageError
from tcbench.common.suggestions import format_suggestion
from tcbench.common.validation import MAX_SIZE, require_integer
from tcbench.families.layers import batch_norm, softmax

MAX_LAYERS = 2000
PREFERENCE_KEYS = ("conv_fwd_pref", "conv_bwd_filter_pref", "conv_bwd_data_pref")

_MAX_QUOTE_LENGTH = 40


class _Key(NamedTuple):
    parse: Callable[[str, str], Any]  # takes the key name and the value text
    default: Any = None


def _define_choice(*choices: str, default: str | None = None) -> _Key:
    def parse(key: str, text: str) -> str:
        if text.lower() not in choices:
            raise UsageError(f"{key} must be one of {', '.join(choices)}, got {quote_text(text)}")
        return text.lower()

    return _Key(parse, default)


def _define_integer(default: int, minimum: int = 1, maximum: int = MAX_SIZE) -> _Key:
    def parse(key: str, text: str) -> int:
        if not re.fullmatch(r"[+-]?[0-9]{1,30}", text):
            raise UsageError(f"{key} must be an integer, got {quote_text(text)}")
        require_integer(key, int(text), minimum, maximum)
        return int(text)

    return _Key(parse, default)


def _define_float(default: float) -> _Key:
    def parse(key: str, text: str) -> float:
        if not re.fullmatch(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?", text):
            raise UsageError(f"{key} must be a number such as 0.5 or 2e-5, got {quote_text(text)}")
        return float(text)

    return _Key(parse, default)


def _define_window_keys(kernel_size: int, pad: int, stride: int) -> dict[str, _Key]:
    keys = {
        "kernel_size": _define_integer(kernel_size),
        "pad": _define_integer(pad, minimum=0),
        "stride": _define_integer(stride),
    }
    return {name + suffix: key for name, key in keys.items() for suffix in ("", "_h", "_w")}


_NAME_KEY = _Key(lambda key, text: text, "")
_BOOLEAN_KEY = _define_choice("true", "false", default="true")
_LAYER_KEYS = {
    "Convolution": {
        "conv_mode": _define_choice("cross_correlation", "convolution", default="cross_correlation"),
        "num_output": _define_integer(32),
        **_define_window_keys(5, 2, 1),
        "propagation": _BOOLEAN_KEY,
        "algo": _define_choice("fft", "winograd", "cudnn", "auto", *"0123456"),
        "algod": _define_choice("0", "1", "fft", "fft_tiling", "winograd", "winograd_nonfused"),
        **dict.fromkeys(
            PREFERENCE_KEYS,
            _define_choice("fastest", "no_workspace", "specify_workspace_limit", default="fastest"),
        ),
    },
    "Pooling": {
        "pool_mode": _define_choice("max", "avg_include_padding", "avg_exclude_padding", default="max"),
        **_define_window_keys(3, 0, 2),
    },
    "LRN": {
        "lrn_mode": _define_choice("cross_channel_dim1"),
        "local_size": _define_integer(5),
        "alpha": _define_float(1e-4),
        "beta": _define_float(0.75),
        "k": _define_float(2.0),
    },
    "Activation": {
        "activation_mode": _define_choice("relu", "sigmoid", "tanh", "clipped_relu", default="relu")
    },
    "FullyConnected": {"num_output": _define_integer(4096)},
    "Softmax": {
        "softmax_algo": _define_choice(*softmax.ALGORITHMS, default="accurate"),
        "softmax_mode": _define_choice(*softmax.MODES, default="channel"),
    },
    "BatchNorm": {
        "batchnorm_mode": _define_choice(*batch_norm.MODES, default="per_activation"),
        "save_intermediates": _BOOLEAN_KEY,
        "exp_avg_factor": _define_float(1.0),
        "epsilon": _define_float(1e-5),
    },
    "Dropout": {"dropout_probability": _define_float(0.5), "random_seed": _define_integer(0, 0, 2**64 - 1)},
    "Bypass": {},
}
_COMMON_LAYER_KEYS = {
    "name": _NAME_KEY,
    "previous_layer": _NAME_KEY,
    **dict.fromkeys("nchw", _define_integer(0, minimum=0)),
}
KEYS: dict[str, dict[str, _Key]] = {
    "DNNMark": {"run_mode": _define_choice("standalone", "composed", "none", default="none")},
    **{kind: _COMMON_LAYER_KEYS | keys for kind, keys in _LAYER_KEYS.items()},
}
_KINDS_BY_LOWERCASE_NAME = {kind.lower(): kind for kind in KEYS}


@dataclass
class Section:
    """`values` has every key of `kind`. `lines` has the line number of each key that the file sets."""

    kind: str
    line: int
    values: dict[str, Any]
    lines: dict[str, int] = field(default_factory=dict)

    def get_pair(self, key: str) -> tuple[int, int]:
        return self.values[f"{key}_h"], self.values[f"{key}_w"]


def parse_sections(text: str, warn: Callable[[str], None]) -> list[Section]:
    """Returns the [DNNMark] section, followed by the layer sections."""
    sections: list[Section] = []
    for line_number, line in enumerate(map(str.strip, io.StringIO(text, newline=None)), 1):
        try:
            if line.startswith("["):
                sections.append(_parse_header(line, line_number, len(sections)))
            elif sections and line and not line.startswith("#"):
                _parse_assignment(sections[-1], line, line_number, warn)
        except UsageError as error:
            raise UsageError(f"line {line_number}: {error}") from None
    if not sections:
        raise UsageError("missing [DNNMark] line; a config must be ASCII or UTF-8 text")
    return sections


def _parse_header(line: str, line_number: int, section_index: int) -> Section:
    header = "".join(_strip_comment(line).split())
    kind = _KINDS_BY_LOWERCASE_NAME.get(header[1:-1].lower()) if header.endswith("]") else None
    if kind is None:
        raise UsageError(
            f"unknown section {quote_text(line)}{_suggest_name(header, (f'[{kind}]' for kind in KEYS))}"
        )
    if (kind == "DNNMark") != (section_index == 0):
        raise UsageError("[DNNMark] must appear once, before the layers")
    if section_index > MAX_LAYERS:
        raise UsageError(f"a config may have at most {MAX_LAYERS} layers")
    return Section(kind, line_number, {name: key.default for name, key in KEYS[kind].items()})


def _parse_assignment(section: Section, line: str, line_number: int, warn: Callable[[str], None]) -> None:
    name, equals, text = (part.strip() for part in line.partition("="))
    name, keys = name.lower(), KEYS[section.kind]
    if not equals:
        raise UsageError(f"{quote_text(line)} is neither key=value nor a [Section]")
    if name not in keys:
        raise UsageError(f"[{section.kind}] has no key {quote_text(name)}{_suggest_name(name, keys)}")
    try:
        # In a name, "#" starts no comment: "conv #1" and "conv #2" must differ.
        value = keys[name].parse(name, text if keys[name] is _NAME_KEY else _strip_comment(text))
    except UsageError as error:
        if name not in PREFERENCE_KEYS:
            raise
        warn(f"line {line_number}: {error}; using {section.values[name]}")
        return
    for key in (name, f"{name}_h", f"{name}_w"):
        if key in keys:
            section.values[key], section.lines[key] = value, line_number


def _strip_comment(text: str) -> str:
    return text.partition("#")[0].rstrip()


def quote_text(text: str) -> str:
    return repr(text if len(text) <= _MAX_QUOTE_LENGTH else f"{text[:_MAX_QUOTE_LENGTH]}...")


def _suggest_name(name: str, known_names: Iterable[str]) -> str:
    return format_suggestion(name[:_MAX_QUOTE_LENGTH], list(known_names), "there are")
