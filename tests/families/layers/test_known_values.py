"""Compares the references and cuDNN with the expected values of cudnn-correctness-tests."""

from dataclasses import replace

import numpy as np
import pytest

from tcbench.catalog import Selection, select_cases
from tcbench.core.implementation import Arrays, registry
from tcbench.families.layers.activation import Activation
from tcbench.families.layers.pooling import Pooling
from tcbench.families.layers.softmax import Softmax
from tcbench.families.layers.suites import SUITES


def parse_floats(text):
    return np.array(text.split(), float)


RELU_X = parse_floats("""
    -0.24822682 0.46318550 0.57272375 0.57411451 1.24199617 -1.25960900 -0.36175220 -0.58040797
    -0.40433765 -1.21488504
""")
RELU_Y = parse_floats("""
    0 0.46318550 0.57272375 0.57411451 1.24199617 0 0 0 0 0
""")
SOFTMAX_X = parse_floats("""
    -1.13631976 0.99733211 0.23526242 0.76501533 -1.16602302 -0.07635724 0.32103113 1.10676830 -0.69401034
    0.92491012
""")
SOFTMAX_Y = parse_floats("""
    0.02124589 0.17943540 0.08374241 0.14223754 0.02062410 0.06132122 0.09124190 0.20018689 0.03306492
    0.16689974
""")
POOLING_X = parse_floats("""
    0.044711 -1.940627 1.303335 0.990878 1.036058 1.159892 -1.031002 -0.225354 -1.041235 -0.515245
    -2.178204 -0.068096 -0.907829 -0.369512 -0.077627 -0.259751
""")
FULLY_CONNECTED_X = parse_floats("""
    0.39329672 0.27036314 0.96664442 0.05331051 0.47416916 -0.04256266 -1.07670909 -0.00287088 0.18175512
    0.55130063 -0.55697270 -2.19771812 1.21902675 -1.32062063 -0.36790864 0.19994625 0.76067726
    -0.01367924 1.42754984 -0.83899364 -1.30857850 1.22573749 -1.77110913 -0.22331076 0.87952139
    -0.59286767 -2.03682473 -0.47195832 0.33696600 0.50260162 -1.39291148 1.22630799 -0.30025101
    -2.48110664 0.97569458 0.34513125 0.03828191 -0.68594951 1.65972361 -1.33134651 0.18252226 -0.52328417
    0.34616431 0.17288360 -1.92717038 -0.93005241 -0.88746134 2.01804537 -0.54975502 1.38964932 0.05383135
    1.74722948 0.33788895 -0.12616238 -0.64237161 0.35401883 0.84341092 -1.45007886 0.83395276 0.39014149
    0.87689982 -1.90267581 -1.44067451 0.66334521 0.73309863 0.90518134 -0.21953079 0.69222340 0.10351697
    1.20030794 -3.36700809 0.64416702 -0.19659555 0.21458838 -0.45872548 -1.22352618 0.69257490
    -1.09675976 -0.52847410 -0.08298317
""")
FULLY_CONNECTED_FIRST_ROW = parse_floats("""
    -0.72258313 -1.06227026 0.52250098 1.72687726 -0.13752388 1.13464855 -0.29242539 0.36285973 0.42214943
    0.86152942 0.33519860 -0.50074525 -0.66470420 0.19102444 -0.63597042 0.99057615 -0.88957158
    -0.13208980 -1.73287405 -0.45291286 -0.64582641 -0.06967730 0.57836801 0.78676321 -0.06086436
    -0.42161166 0.98300785 0.92341293 -1.20170886 -0.59667847 0.27592780 0.55360599 -0.75846624
    -0.59805473 -0.06845034 -1.69923907 0.75291490 0.22144240 -0.17869817 1.24185852 -0.50912194
    -0.13900934 0.17033690 0.95368019 -1.71840000 -1.60375356 0.94029813 -0.94357761 2.76969756
    -0.88198386 1.02292016 -0.69127008 -0.29213527 -1.10912180 -0.11306012 -1.64125160 0.36888907
    -0.23648559 -0.40793682 -0.49767526 0.09205609 0.42917607 -0.71074532 0.10199452 0.05453122
    -0.52964923 0.53044419 0.59204831 -0.79919771 -0.29553482 0.18580197 0.52282117 0.65720039 0.17779255
    -0.13334884 -0.45061737 -0.67920739 0.17235004 0.70492501 -1.02227711
""")

KNOWN_CASES = [
    pytest.param(Activation(1, 10), RELU_X, RELU_Y, 0, id="relu"),
    pytest.param(Activation(1, 3), [np.nan, -1, 1], [np.nan, 0, 1], 0, id="relu of NaN"),
    pytest.param(Softmax(1, 10), SOFTMAX_X, SOFTMAX_Y, 1e-7, id="softmax"),
    pytest.param(Pooling(1, 1, 2, 8), POOLING_X, [0.044711, 1.303335, 1.159892, -0.077627], 0, id="pooling"),
]


def list_suite_problems(family):
    return [problem for problem in SUITES["correctness"] if problem.family == family]


@pytest.mark.parametrize(("layer", "x", "y", "tolerance"), KNOWN_CASES)
def test_reference_matches_known_values(layer, x, y, tolerance):
    expected = layer.compute_expected("normal", np, {"x": np.reshape(x, layer.shape)})["y"]
    np.testing.assert_allclose(expected.values.ravel(), y, rtol=0, atol=tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize(("layer", "x", "y", "tolerance"), KNOWN_CASES)
def test_cudnn_matches_known_values(layer, x, y, tolerance):
    import cupy

    arrays = Arrays(x=cupy.array(x, np.float32).reshape(layer.shape), y=cupy.empty(len(y), np.float32))
    registry[layer.family]["cudnn"].prepare(layer, arrays)()
    np.testing.assert_allclose(arrays.y.get(), np.float32(y), rtol=0, atol=tolerance)


def test_fully_connected_reference_matches_known_values():
    (gemm,) = list_suite_problems("SGEMM")
    weights = np.outer([1, 2, -1], FULLY_CONNECTED_FIRST_ROW)
    y = gemm.compute_expected("normal", np, {"a": FULLY_CONNECTED_X[None], "b": weights.T})["c"].values
    assert y[0] == pytest.approx(-8.7371144 * np.array([1, 2, -1]), rel=2e-7)


def compute_convolution_reference(problem):
    """Uses the inputs of cudnn-correctness-tests: one linear congruential generator fills x, w and dy."""
    inputs, state = {}, 123456789
    for name, shape in {"x": (1, 8, 32, 32), "w": (8, 8, 3, 3), "dy": (1, 8, 30, 30)}.items():
        states = [state := (1103515245 * state + 12345) % 2**32 for _ in range(np.prod(shape))]
        values = np.array(states, np.float32).reshape(shape) * np.float32(2.3283064e-10)
        inputs[name] = values.astype(problem.data_type.dtype).astype(float)
    operands = {name: values for name, values in inputs.items() if name in problem.operands}
    return problem.compute_expected("normal", np, operands)[problem.output_name].values.ravel()


@pytest.mark.parametrize(
    ("direction", "first_three_and_last", "sums"),
    [
        ("forward", [18.18987, 18.39755, 20.02774, 22.73333], [131961.625, 131964.172]),
        ("data_gradient", [1.97359, 3.63497, 3.88854, 2.37445], [132826.679, 132829.998]),
        ("weight_gradient", [226.85742, 224.82528, 223.31048, 229.08391], [129887.450, 129887.172]),
    ],
)
def test_convolution_reference_matches_known_values(direction, first_three_and_last, sums):
    fp32, fp16 = (
        compute_convolution_reference(problem)
        for problem in list_suite_problems("CONV")
        if problem.direction == direction
    )
    assert fp32[[0, 1, 2, -1]] == pytest.approx(first_three_and_last, abs=1e-5)
    assert [fp32.sum(), fp16.sum()] == pytest.approx(sums, abs=1e-3)


def test_cross_correlation_reference_matches_known_values():
    y = compute_convolution_reference(replace(list_suite_problems("CONV")[0], flipped=False))
    assert y[:3] == pytest.approx([18.08746, 19.39807, 21.09848], abs=1e-5)


def test_suite_has_vendor_case_for_all_five_operations():
    cases = select_cases(Selection(suites=["correctness"], filter="/(cudnn|cublas)/"))
    assert {case.problem.family for case in cases} == {"ACTIVATION", "SOFTMAX", "POOLING", "SGEMM", "CONV"}
