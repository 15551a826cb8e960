from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tcbench
from tcbench.common.errors import Unsupported, UsageError
from tcbench.core.implementation import Case, Implementation, list_cases, registry
from tcbench.families.convolution import array_convolution
from tcbench.families.convolution.algorithms import ALGORITHMS
from tcbench.families.convolution.array_convolution import convolve
from tcbench.families.convolution.problem import DIRECTIONS, LAYOUTS, PRECISIONS, Convolution
from tcbench.families.convolution.suites import generate_resnet50_convolutions
from tcbench.vendor import cudnn
from tests.support.harness import QUICK, measure_cases

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

PLAIN = Convolution(2, 32, 12, 12, 32, 3, 3, padding=(1, 1))
FIRST_LAYER = Convolution(4, 3, 32, 32, 16, 5, 5, padding=(2, 2))
ODD = Convolution(3, 6, 11, 9, 4, 3, 2, (2, 1), stride=(2, 3), dilation=(2, 1), groups=2, flipped=True)


@st.composite
def convolutions(draw):
    def draw_pair(minimum, maximum):
        return draw(st.integers(minimum, maximum)), draw(st.integers(minimum, maximum))

    (n, groups), (c, k), (r, s) = draw_pair(1, 3), draw_pair(1, 2), draw_pair(1, 3)
    dilation, extra_size = draw_pair(1, 2), draw_pair(0, 4)
    h, w = dilation[0] * (r - 1) + 1 + extra_size[0], dilation[1] * (s - 1) + 1 + extra_size[1]
    padding, stride, flipped = draw_pair(0, 3), draw_pair(1, 3), draw(st.booleans())
    return Convolution(n, c * groups, h, w, k * groups, r, s, padding, stride, dilation, groups, flipped)


def generate_operand_values(problem):
    rng = np.random.default_rng(0)
    return (rng.standard_normal(operand.shape) for operand in problem.operands.values())


def convolve_by_definition(problem, x, w):
    y = np.zeros(problem.operands["y"].shape)
    for k, p, q, r, s in np.ndindex(problem.k, problem.p, problem.q, problem.r, problem.s):
        row = p * problem.stride[0] + r * problem.dilation[0] - problem.padding[0]
        column = q * problem.stride[1] + s * problem.dilation[1] - problem.padding[1]
        if 0 <= row < problem.h and 0 <= column < problem.w:
            channels = np.split(x[:, :, row, column], problem.groups, axis=1)[k * problem.groups // problem.k]
            y[:, k, p, q] += channels @ (w[k, :, ~r, ~s] if problem.flipped else w[k, :, r, s])
    return y


@seeded
@given(convolutions())
def test_forward_reference_follows_the_definition(problem):
    x, w, _ = generate_operand_values(problem)
    np.testing.assert_allclose(
        convolve(problem, np, {"x": x, "w": w}), convolve_by_definition(problem, x, w), atol=1e-12
    )


@seeded
@given(convolutions(), st.sampled_from([("data_gradient", "x"), ("weight_gradient", "w")]))
def test_gradients_agree_with_finite_differences(problem, direction_and_operand):
    direction, name = direction_and_operand
    values = dict(zip(("x", "w", "dy"), generate_operand_values(problem), strict=True))
    gradient = convolve(problem, np, values, direction)
    step = 1e-3 * np.random.default_rng(1).standard_normal(gradient.shape)
    above, below = (convolve(problem, np, values | {name: values[name] + delta}) for delta in (step, -step))
    assert (gradient * step).sum() == pytest.approx(((above - below) * values["dy"]).sum() / 2, abs=1e-11)


@pytest.mark.parametrize(("direction", "max_elements"), list(product(DIRECTIONS, (1, 300, 1800))))
def test_reference_is_independent_of_chunk_size(monkeypatch, direction, max_elements):
    values = dict(zip(("x", "w", "dy"), generate_operand_values(ODD), strict=True))
    expected = convolve(ODD, np, values, direction)
    monkeypatch.setattr(array_convolution, "_MAX_UNFOLDED_ELEMENTS", max_elements)
    np.testing.assert_allclose(convolve(ODD, np, values, direction), expected, atol=1e-12)


def test_description_lists_non_default_fields():
    assert PLAIN.description == "forward/fp16/NHWC/N:2/C:32/H:12/W:12/K:32/R:3/S:3/pad:1"
    assert replace(ODD, direction="data_gradient", precision="tf32", layout="NCHW").description == (
        "data_gradient/tf32/NCHW/flipped/N:3/C:6/H:11/W:9/K:4/R:3/S:2"
        "/pad_h:2/pad_w:1/stride_h:2/stride_w:3/dilation_h:2/groups:2"
    )


def test_layout_changes_only_strides():
    for layout, strides in {"NCHW": (594, 99, 9, 1), "NHWC": (594, 1, 54, 6)}.items():
        x = replace(ODD, layout=layout).operands["x"]
        assert (x.shape, x.strides) == ((3, 6, 11, 9), strides)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": 5}, "5 groups do not divide"),
        ({"dilation": (7, 1)}, "larger than the padded"),
        ({"padding": (0, -1)}, "pad_w must be an integer from 0"),
        ({"stride": 2}, "stride must be a tuple"),
        ({"n": 0}, "N must be"),
        ({"precision": "fp8"}, "precision must be one of"),
    ],
)
def test_invalid_convolution_is_rejected(change, message):
    with pytest.raises(UsageError, match=message):
        replace(PLAIN, **change)


def test_resnet50_has_its_published_size():
    layers = list(generate_resnet50_convolutions(batch=1))
    assert (len(layers), len(set(layers))) == (53, 23)
    assert sum(layer.flops for layer in layers) / 2 == pytest.approx(4.09e9, rel=0.002)


def make_prepare(compute_output):
    """Returns a CPU `prepare` function whose output is `compute_output(problem, inputs)`."""

    def prepare(problem, arrays):
        def call():
            inputs = {name: getattr(arrays, name).astype(np.float32) for name in problem.operands}
            del inputs[problem.output_name]
            getattr(arrays, problem.output_name)[...] = compute_output(problem, inputs)

        return call

    return prepare


def make_rounding_convolution(bits):
    def compute_output(problem, inputs):
        parts = {name: np.frexp(values) for name, values in inputs.items()}
        rounded = {name: np.ldexp(np.rint(m * 2**bits), e - bits) for name, (m, e) in parts.items()}
        return convolve(problem, np, rounded, problem.direction)

    return compute_output


def convolve_with_fp16_partial_sums(problem, inputs):
    """Only two partial sums are rounded."""
    name = "w" if problem.direction == "forward" else "dy"
    is_even = (np.arange(inputs[name].shape[-1]) % 2).astype(bool)
    halves = (
        convolve(problem, np, inputs | {name: inputs[name] * part}, problem.direction)
        for part in (is_even, ~is_even)
    )
    return sum(half.astype(np.float16) for half in halves)


def convolve_without_one_term(problem, inputs):
    next(iter(inputs.values()))[-1, -1, -1, -1] = 0
    return convolve(problem, np, inputs, problem.direction)


def convolve_flipped(problem, inputs):
    return convolve(replace(problem, flipped=not problem.flipped), np, inputs, problem.direction)


def convolve_by_fft(problem, inputs):
    size = (problem.h + 2 * problem.padding[0], problem.w + 2 * problem.padding[1])
    x, w = (np.fft.rfft2(inputs[name], size) for name in "xw")
    y = np.fft.irfft2(np.einsum("nchw,kchw->nkhw", x, w.conj()), size)
    assert y.dtype == np.float32
    return np.roll(y, problem.padding, axis=(2, 3))[:, :, : problem.p, : problem.q]


def test_error_bounds_separate_correct_from_incorrect_results():
    long_sums = Convolution(2, 2, 256, 256, 2, 2, 2, direction="weight_gradient", precision="fp32")
    implementations = registry["CONV"]
    best, fft, widest = (
        implementations[name].adjust_tolerance for name in ("cudnn_best", "cudnn_fft", "cudnn")
    )
    variants = [
        (long_sums, make_rounding_convolution(11), best, "error"),
        (long_sums, make_rounding_convolution(24), None, "ok"),
    ]
    for direction in DIRECTIONS:
        fp16, fp32 = (replace(PLAIN, direction=direction, precision=name) for name in ("fp16", "fp32"))
        variants += [
            (fp32, make_rounding_convolution(11), None, "error"),
            (fp32, make_rounding_convolution(11), best, "error"),
            (replace(fp32, precision="tf32"), make_rounding_convolution(11), None, "ok"),
            (replace(fp32, precision="tf32"), make_rounding_convolution(8), best, "error"),
            (fp16, make_rounding_convolution(8), None, "error"),
            (fp16, convolve_with_fp16_partial_sums, None, "error"),
            (fp16, convolve_with_fp16_partial_sums, best, "error" if direction == "forward" else "ok"),
            (replace(fp16, precision="bf16"), convolve_without_one_term, None, "error"),
            (fp16, convolve_without_one_term, best, "error"),
            (replace(fp16, r=5, s=5), convolve_flipped, widest, "error"),
        ]
    variants += [(replace(PLAIN, precision=name), convolve_by_fft, fft, "ok") for name in PRECISIONS]
    cases = [
        Case(
            problem,
            Implementation(
                f"variant{index}", (), make_prepare(compute_output), "cpu", adjust_tolerance=adjust_tolerance
            ),
        )
        for index, (problem, compute_output, adjust_tolerance, _) in enumerate(variants)
    ]
    results = {result.name: result for result in measure_cases(cases)}
    assert [results[case.name].status for case in cases] == [status for *_, status in variants]
    assert all(
        "incorrect output" in result.message for result in results.values() if result.status == "error"
    )


def expand_variants(layer, precisions=tuple(PRECISIONS), layouts=LAYOUTS):
    return [
        replace(layer, direction=direction, precision=precision, layout=layout)
        for direction, precision, layout in product(DIRECTIONS, precisions, layouts)
    ]


def test_numpy_is_correct_for_every_direction_precision_and_layout():
    results = tcbench.run("/numpy/", problems=expand_variants(ODD), baseline=False, **QUICK)
    assert [result.status for result in results] == ["ok"] * 24


def test_implementations_depend_on_direction_and_flip():
    names = {case.implementation.name for case in list_cases(replace(ODD, direction="data_gradient"))}
    assert names == {"cudnn", "cudnn_best", "numpy", *ALGORITHMS["data_gradient"]}


@pytest.mark.parametrize("padding", [(2 * 10**9, 0), (2 * 10**9, 2 * 10**9)])
def test_padding_too_large_to_verify_is_skipped(padding):
    problem = Convolution(1, 3, 32, 32, 4, 3, 3, padding, stride=(2 * 10**9, 2 * 10**9))
    (result,) = tcbench.run("/numpy/", problems=[problem], baseline=False, **QUICK)
    assert result.status == "skipped"
    assert "GB of host memory to verify" in result.message


@pytest.fixture
def _require_cudnn():
    try:
        cudnn.load_library()
    except Unsupported as reason:
        pytest.skip(str(reason))


@pytest.mark.usefixtures("_require_cudnn")
def test_cudnn_reports_invalid_arguments():
    with pytest.raises(cudnn.CudnnError, match="cudnnSetFilter4dDescriptor gave CUDNN_STATUS_BAD_PARAM"):
        cudnn.Descriptor("Filter", "Filter4d", 0, 0, -1, 1, 1, 1)
    with pytest.raises(Unsupported, match="below 2"):
        cudnn.create_tensor_descriptor(replace(PLAIN, h=2**14, w=2**14).operands["x"])


@pytest.mark.gpu
@pytest.mark.usefixtures("_require_cudnn")
@pytest.mark.parametrize("precision", PRECISIONS)
def test_gpu_implementations_are_correct(precision):
    problems = expand_variants(PLAIN, [precision]) + expand_variants(ODD, [precision], ["NHWC"])
    problems += expand_variants(FIRST_LAYER, [precision], ["NCHW"])
    results = tcbench.run("-/numpy/", problems=problems, **QUICK)
    assert [(result.name, result.message) for result in results if result.status == "error"] == []
    for result in results:
        name = result.case.implementation.name
        if name in ("cudnn", "cudnn_best") and result.case.problem.groups == 1:
            assert result.status == "ok", (result.name, result.message)
        if name.startswith("cudnn") and result.status == "ok":
            assert "workspace" in result.label
    measured = {result.case.implementation.name for result in results if result.status == "ok"}
    assert {"cudnn_implicit_precomp_gemm", "cudnn_algo_1"} <= measured
    if precision == "fp32":
        assert {"cudnn_fft", "cudnn_fft_tiling", "cudnn_winograd_nonfused"} <= measured


@seeded
@given(convolutions())
def test_bytes_exclude_uncovered_pixels(problem):
    _, w, y = (np.ones(operand.shape) for operand in problem.operands.values())
    uses = convolve(problem, np, {"w": w, "dy": y}, "data_gradient")
    assert problem.bytes == 2 * (np.count_nonzero(uses) + w.size + y.size)
