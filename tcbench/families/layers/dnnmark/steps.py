"""The steps of each kind of DNNMark layer, as problems and implementation names."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from tcbench.core.implementation import Case, registry
from tcbench.core.problem import Problem
from tcbench.families.convolution.algorithms import ALGORITHMS
from tcbench.families.convolution.problem import Convolution
from tcbench.families.gemm.problem import Gemm
from tcbench.families.layers.activation import Activation, Bypass
from tcbench.families.layers.batch_norm import BatchNorm
from tcbench.families.layers.dnnmark.grammar import PREFERENCE_KEYS, Section
from tcbench.families.layers.dropout import Dropout
from tcbench.families.layers.lrn import Lrn
from tcbench.families.layers.pooling import Pooling
from tcbench.families.layers.problem import Dimensions, Layer
from tcbench.families.layers.softmax import Softmax
from tcbench.gemm.precisions import SGEMM

_RELU_UPPER_BOUND = 6.0  # no config key sets it, and DNNMark's value of 0 makes every output 0


@dataclass(frozen=True)
class Step:
    label: str  # as DNNMark prints it
    problem: Problem
    gpu_implementation: str
    cpu_implementation: str = "numpy"

    @property
    def direction(self) -> str:
        return "forward" if self.label.endswith("Fwd") else "backward"

    def create_case(self, on_cpu: bool) -> Case:
        return Case(
            self.problem,
            registry[self.problem.family][self.cpu_implementation if on_cpu else self.gpu_implementation],
        )


def build_steps(
    section: Section, shape: Dimensions, warn: Callable[[str], None]
) -> tuple[list[Step], Dimensions]:
    """Returns the steps of a layer with input shape `shape`, forward first, and its output shape."""
    if section.kind == "Convolution":
        return _build_convolution_steps(section, shape)
    if section.kind == "FullyConnected":
        return _build_fully_connected_steps(shape, section.values["num_output"])
    prefix, layer = _create_layer(section, shape)
    if isinstance(layer, Pooling) and _is_empty_window_omitted(layer):
        warn(f"line {section.line}: omitting a last window that has no input; DNNMark keeps it")
    implementation = "memcpy" if isinstance(layer, Bypass) else "cudnn"
    forward = Step(f"{prefix}Fwd", layer, implementation)
    backward = Step(f"{prefix}Bwd", replace(layer, direction="backward"), implementation)
    return [forward, backward], layer.output_shape


def _create_layer(section: Section, shape: Dimensions) -> tuple[str, Layer]:
    values = section.values

    def get_options(**keys: str) -> dict[str, Any]:
        return {option: values[key] for option, key in keys.items()}

    match section.kind:
        case "Pooling":
            window, padding, stride = map(section.get_pair, ("kernel_size", "pad", "stride"))
            mode = values["pool_mode"]
            return "Pool", Pooling(
                *shape, mode=mode, window=window, padding=padding, stride=stride, ceil=True
            )
        case "LRN":
            return "Lrn", Lrn(*shape, **get_options(size="local_size", alpha="alpha", beta="beta", k="k"))
        case "Activation":
            return "Act", Activation(*shape, mode=values["activation_mode"], coefficient=_RELU_UPPER_BOUND)
        case "Softmax":
            return "Softmax", Softmax(*shape, **get_options(algorithm="softmax_algo", mode="softmax_mode"))
        case "BatchNorm":
            options = get_options(mode="batchnorm_mode", average_factor="exp_avg_factor", epsilon="epsilon")
            return "Bn", BatchNorm(*shape, saves=values["save_intermediates"] == "true", **options)
        case "Dropout":
            return "Dropout", Dropout(
                *shape, **get_options(probability="dropout_probability", seed="random_seed")
            )
    return "Bypass", Bypass(*shape)


def _is_empty_window_omitted(layer: Pooling) -> bool:
    """DNNMark omits a window that starts beyond the input only if both axes are padded."""
    if all(layer.padding):
        return False
    axes = zip(
        layer.shape[2:], layer.output_shape[2:], layer.window, layer.padding, layer.stride, strict=True
    )
    return any((count - 1) * stride + size < length + 2 * pad for length, count, size, pad, stride in axes)


def _build_fully_connected_steps(shape: Dimensions, output_count: int) -> tuple[list[Step], Dimensions]:
    """The weight matrix has one row per output."""
    batch, input_count = shape[0], prod(shape[1:])
    gemms = {
        "FcFwd": Gemm(batch, output_count, input_count, "NT", precision=SGEMM),
        "FcBwdFilter": Gemm(output_count, input_count, batch, "TN", precision=SGEMM),
        "FcBwdData": Gemm(batch, input_count, output_count, "NN", precision=SGEMM),
    }
    steps = [Step(label, gemm, "cublas", "openblas") for label, gemm in gemms.items()]
    return steps, (batch, output_count, 1, 1)


def _build_convolution_steps(section: Section, shape: Dimensions) -> tuple[list[Step], Dimensions]:
    values = section.values
    forward = Convolution(
        *shape,
        values["num_output"],
        *section.get_pair("kernel_size"),
        padding=section.get_pair("pad"),
        stride=section.get_pair("stride"),
        flipped=values["conv_mode"] == "convolution",
        precision="fp32",
        layout="NCHW",
    )
    labels = {"ConvFwd": "forward", "ConvBwdFilter": "weight_gradient", "ConvBwdData": "data_gradient"}
    algorithms = (
        values["algo"] if values["algo"] in ("fft", "winograd") else None,
        values["algo"],
        values["algod"],
    )
    steps = [
        Step(
            label,
            replace(forward, direction=direction),
            _select_implementation(direction, algorithm, values[preference]),
        )
        for (label, direction), algorithm, preference in zip(
            labels.items(), algorithms, PREFERENCE_KEYS, strict=True
        )
    ]
    if values["propagation"] == "false":
        steps.pop()
    return steps, (forward.n, forward.k, forward.p, forward.q)


def _select_implementation(direction: str, algorithm: str | None, preference: str) -> str:
    if algorithm == "auto":
        return "cudnn_best"
    if algorithm not in (None, "cudnn"):
        return ALGORITHMS[direction][int(algorithm)] if algorithm.isdigit() else f"cudnn_{algorithm}"
    if preference == "no_workspace":
        return ALGORITHMS[direction][0]
    return "cudnn_best" if preference == "fastest" and algorithm is None else "cudnn"
