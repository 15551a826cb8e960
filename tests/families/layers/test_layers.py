"""The layers' references, their error bounds, and the verification of their implementations."""

import random
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from tcbench.catalog import Selection, select_cases
from tcbench.common.errors import UsageError
from tcbench.core.implementation import Case, Implementation, list_cases, registry
from tcbench.families.layers import activation, batch_norm, pooling, softmax
from tcbench.families.layers.activation import Activation, Bypass
from tcbench.families.layers.batch_norm import BatchNorm
from tcbench.families.layers.dropout import Dropout
from tcbench.families.layers.lrn import Lrn
from tcbench.families.layers.pooling import Pooling
from tcbench.families.layers.softmax import Softmax
from tcbench.families.layers.suites import expand_directions
from tests.support.harness import measure_cases

SHAPE = (3, 7, 6, 5)


def list_all_modes(*shape):
    window = {"window": (3, 2), "padding": (1, 0), "stride": (2, 2), "ceil": True}
    return [
        *(Pooling(*shape, mode=mode, **window) for mode in pooling.MODES),
        *(Lrn(*shape, size=size, alpha=0.5, beta=0.6, k=1.5) for size in (1, 4, 5, 16)),
        *(Activation(*shape, mode=mode, coefficient=0.7) for mode in activation.MODES),
        *(Softmax(*shape, algorithm=a, mode=mode) for a, mode in product(softmax.ALGORITHMS, softmax.MODES)),
        *(
            BatchNorm(*shape, mode=mode, saves=saves, average_factor=0.25, epsilon=1e-3)
            for mode, saves in product(batch_norm.MODES, (True, False))
        ),
        Bypass(*shape),
    ]


def generate_random_poolings(count):
    rng, poolings = random.Random(0), []

    def generate_pair(minimum, maximum):
        return rng.randint(minimum, maximum), rng.randint(minimum, maximum)

    while len(poolings) < count:
        with suppress(UsageError):
            options = {
                "window": generate_pair(1, 5),
                "padding": generate_pair(0, 2),
                "stride": generate_pair(1, 4),
            }
            mode = pooling.MODES[len(poolings) % 4]
            poolings.append(
                Pooling(2, 3, *generate_pair(1, 12), mode=mode, ceil=rng.random() < 0.5, **options)
            )
    return poolings


def get_case_name(layer):
    return f"{layer.family}/{layer.description}"


def generate_float64_inputs(layer, pattern="normal"):
    values = layer.generate_inputs(pattern, np, np.random.default_rng(1))
    return {name: array.astype(float) for name, array in values.items()}


def test_pooling_matches_loop_over_windows():
    for layer in generate_random_poolings(60):
        backward = replace(layer, direction="backward")
        inputs = generate_float64_inputs(backward, "ties")
        x, dy = inputs["x"][1, 2], inputs["dy"][1, 2]
        y, dx = np.zeros_like(dy), np.zeros_like(x)
        for index in np.ndindex(y.shape):
            starts = np.multiply(index, layer.stride) - layer.padding
            window = tuple(
                slice(max(0, start), start + size) for start, size in zip(starts, layer.window, strict=True)
            )
            if layer.mode.startswith("max"):
                weights = np.arange(x[window].size).reshape(x[window].shape) == x[window].argmax()
            else:
                with_padding = np.minimum(layer.window, np.add(x.shape, layer.padding) - starts).prod()
                weights = 1 / (with_padding if "include" in layer.mode else x[window].size)
            y[index] = (weights * x[window]).sum()
            dx[window] += weights * dy[index]
        np.testing.assert_allclose(
            layer.compute_outputs(np, inputs)["y"][1, 2], y, err_msg=get_case_name(layer)
        )
        np.testing.assert_allclose(backward.compute_outputs(np, inputs)["dx"][1, 2], dx, atol=1e-12)


@pytest.mark.parametrize(
    ("layer", "x", "y"),
    [
        (Lrn(1, 3, size=3, alpha=3, beta=1, k=1), [1, 2, 3], [1 / 6, 2 / 15, 3 / 14]),
        (Lrn(1, 3, size=2, alpha=2, beta=0.5, k=4), [1, 2, 3], [1 / 3, 2 / 17**0.5, 3 / 13**0.5]),
        (Activation(1, 2, mode="sigmoid"), [np.log(3), -800], [0.75, 0]),
        (Activation(1, 1, mode="tanh"), [np.log(2)], [0.6]),
        (Activation(1, 3, mode="clipped_relu", coefficient=2), [-1, 1, 3], [0, 1, 2]),
        (Activation(1, 2, mode="elu", coefficient=2), [np.log(0.25), 800], [-1.5, 800]),
        (Softmax(1, 2, 1, 2), np.log([1, 1, 3, 4]), [0.25, 0.2, 0.75, 0.8]),
        (Softmax(1, 2, 1, 2, mode="instance"), np.log([1, 2, 3, 4]), [0.1, 0.2, 0.3, 0.4]),
        (Softmax(1, 2, algorithm="log"), 800 + np.log([1, 3]), np.log([0.25, 0.75])),
    ],
)
def test_forward_matches_closed_form_values(layer, x, y):
    assert layer.compute_forward(np, {"x": np.reshape(x, layer.shape).astype(float)})[
        "y"
    ].ravel() == pytest.approx(y)


@pytest.mark.parametrize(("mode", "axes"), [("spatial", (0, 2, 3)), ("per_activation", 0)])
def test_batch_norm_outputs_have_expected_statistics(mode, axes):
    layer = BatchNorm(*SHAPE, mode=mode, average_factor=0.25, epsilon=0.5)
    inputs = generate_float64_inputs(layer)
    x, results, reduction = inputs["x"], layer.compute_forward(np, inputs), {"axis": axes, "keepdims": True}
    for actual, expected in [
        (results["y"].mean(**reduction), inputs["bias"]),
        (
            results["y"].var(**reduction),
            inputs["scale"] ** 2 * x.var(**reduction) / (x.var(**reduction) + 0.5),
        ),
        (results["running_mean"], 0.75 * inputs["running_mean"] + 0.25 * x.mean(**reduction)),
        (results["running_variance"], 0.75 * inputs["running_variance"] + 0.25 * x.var(**reduction, ddof=1)),
        (results["inverse_deviation"], (x.var(**reduction) + 0.5) ** -0.5),
    ]:
        np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("layer", list_all_modes(*SHAPE), ids=get_case_name)
def test_gradients_agree_with_finite_differences(layer):
    rng, inputs, step = np.random.default_rng(2), generate_float64_inputs(layer), 1e-7
    dy = rng.standard_normal(layer.output_shape)
    gradients = layer.compute_backward(np, inputs | layer.compute_forward(np, inputs) | {"dy": dy})
    for gradient, _ in product(gradients, range(3)):
        name = gradient.removeprefix("d")
        direction = rng.standard_normal(inputs[name].shape)
        above, below = (
            layer.compute_forward(np, inputs | {name: inputs[name] + h * direction}) for h in (step, -step)
        )
        derivative = ((above["y"] - below["y"]) * dy).sum() / (2 * step)
        assert (gradients[gradient] * direction).sum() == pytest.approx(derivative, rel=1e-5, abs=1e-6)


def assert_all_pass(cases):
    failures = [
        f"{result.name}: {result.message}" for result in measure_cases(cases) if result.status != "ok"
    ]
    assert cases
    assert not failures, "\n".join(failures)


def list_layer_cases(layers, target):
    return [
        case
        for layer in expand_directions(*layers)
        for case in list_cases(layer)
        if case.implementation.place == target
    ]


EDGE_CASES = [
    *(Dropout(*SHAPE, probability=probability, seed=2**40) for probability in (0, 0.3, 0.999)),
    *(BatchNorm(count, 500, mode=mode) for count in (1, 2) for mode in batch_norm.MODES),
    *(Softmax(5, channels) for channels in (1, 50257)),
    *(Pooling(2, 3, 60, 60, mode=mode, window=(60, 60)) for mode in pooling.MODES[:2]),
    *(Lrn(2, 1000, 3, 3), Lrn(*SHAPE, alpha=0), Lrn(9, 40, 30, 30, alpha=10, beta=2, k=0.01)),
]


def test_numpy_implementations_pass_verification():
    assert_all_pass(list_layer_cases([*list_all_modes(*SHAPE), *EDGE_CASES], "cpu"))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "layers",
    [list_all_modes(*SHAPE), list_all_modes(17, 96, 28, 27), EDGE_CASES, generate_random_poolings(40)],
    ids=["small", "large", "edges", "poolings"],
)
def test_gpu_implementations_pass_verification(layers):
    assert_all_pass(list_layer_cases(layers, "gpu"))


def make_substitute_implementation(substitute):
    return lambda layer, arrays: registry[substitute.family]["numpy"].prepare(substitute, arrays)


def make_formula_implementation(function):
    return lambda layer, arrays: lambda: np.copyto(getattr(arrays, layer.output_name), function(arrays))


def test_slightly_incorrect_implementations_fail_verification():
    shape, backward = (8, 16, 12, 12), {"direction": "backward"}
    padded = Pooling(*shape, mode="avg_exclude_padding", window=(3, 3), padding=(1, 1))
    ramp = np.arange(np.prod(shape)).reshape(shape)

    def change_options(layer, **options):
        return layer, make_substitute_implementation(replace(layer, **options))

    def route_to_all_maxima(arrays):
        y, dy = (array.repeat(2, 2).repeat(2, 3) for array in (arrays.y, arrays.dy))
        return dy * (arrays.x == y)

    incorrect_by_message = {
        "of y are incorrect": [
            change_options(padded, mode="avg_include_padding"),
            change_options(Lrn(*shape), alpha=1.01e-4),
            change_options(Lrn(*shape), size=4),
            change_options(Softmax(*shape), mode="instance"),
            change_options(BatchNorm(*shape), epsilon=1e-3),
            change_options(Activation(*shape, mode="clipped_relu", coefficient=6), mode="relu"),
            (
                Activation(*shape, mode="tanh"),
                make_formula_implementation(lambda arrays: np.tanh(arrays.x).astype(np.float16)),
            ),
            (Dropout(*shape), make_formula_implementation(lambda arrays: arrays.x * (ramp % 4 < 2))),
            (Dropout(*shape), make_formula_implementation(lambda arrays: np.nan)),
        ],
        "of dx are incorrect": [
            change_options(Lrn(*shape, **backward), alpha=1.01e-4),
            change_options(Softmax(*shape, **backward), algorithm="log"),
            change_options(BatchNorm(*shape, **backward), epsilon=1e-2),
            (Pooling(*shape, **backward), make_formula_implementation(route_to_all_maxima)),
        ],
        "of running_mean are incorrect": [change_options(BatchNorm(*shape), average_factor=0.99)],
        "large inputs": [
            (
                Softmax(*shape),
                make_formula_implementation(lambda arrays: (e := np.exp(arrays.x)) / e.sum(1, keepdims=True)),
            )
        ],
        "the number of zeros": [(Dropout(*shape), make_formula_implementation(lambda arrays: 2 * arrays.x))],
        "pairs of zeros": [
            (Dropout(*shape), make_formula_implementation(lambda arrays: 2 * arrays.x * (ramp % 2)))
        ],
    }
    expected_messages = {
        Case(layer, Implementation("incorrect", (), prepare, "cpu")): message
        for message, incorrect in incorrect_by_message.items()
        for layer, prepare in incorrect
    }
    for result in measure_cases(list(expected_messages)):
        assert expected_messages[result.case] in result.message, result.name


def test_case_names_contain_exactly_the_effective_options():
    layers = expand_directions(*list_all_modes(*SHAPE), *EDGE_CASES, *generate_random_poolings(60))
    assert len({get_case_name(layer) for layer in layers}) == len(set(layers))
    assert Pooling(1, 1, 8, 8, ceil=True) == Pooling(1, 1, 8, 8)
    assert Activation(1, 1, coefficient=3) == Activation(1, 1)
    assert {
        "POOLING/cudnn/backward/fp32/NCHW/max/N:32/C:64/H:56/W:56/window:3/pad:1/stride:2/manual_time",
        "LRN/numpy/forward/fp32/NCHW/alpha=0.0001/beta=0.75/k=2/N:8/C:16/H:28/W:28/size:5/manual_time",
    } <= {case.name for case in select_cases(Selection(filter="POOLING|LRN"))}


def test_backward_bytes_exclude_redundant_tensors():
    layers = [Activation(1, 8), Pooling(1, 1, 4, 4), Pooling(1, 1, 4, 4, mode="avg_include_padding")]
    assert [layer.bytes // 4 for layer in expand_directions(*layers)] == [16, 24, 20, 36, 20, 20]


@pytest.mark.parametrize(
    ("layer_class", "options", "message"),
    [
        (Bypass, {"direction": "up"}, "direction must be one of"),
        (Bypass, {"n": 0}, "n must be an integer"),
        (Bypass, {"n": 2**28}, "at most 2147483647 elements"),
        (Pooling, {"window": 2}, "window must be a tuple"),
        (Pooling, {"window": (9, 2)}, "larger than the padded 4x4 image"),
        (Pooling, {"padding": (2, 0)}, "padding must be less"),
        (Lrn, {"size": 17}, "from 1 to 16"),
        (Dropout, {"probability": float("nan")}, "probability must be a number"),
    ],
)
def test_invalid_options_are_rejected(layer_class, options, message):
    with pytest.raises(UsageError, match=message):
        layer_class(**{"n": 1, "c": 1, "h": 4, "w": 4} | options)
