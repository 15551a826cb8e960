"""DNNMark's configs, and the command that runs them."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcbench.cli.main import main
from tcbench.common.errors import UsageError
from tcbench.families.layers.activation import Activation
from tcbench.families.layers.batch_norm import BatchNorm
from tcbench.families.layers.dnnmark.grammar import KEYS, MAX_LAYERS
from tcbench.families.layers.dnnmark.network import MAX_BYTES, parse_network, read_network
from tcbench.families.layers.dropout import Dropout
from tcbench.families.layers.lrn import Lrn
from tcbench.families.layers.pooling import Pooling
from tcbench.families.layers.problem import DIRECTIONS
from tcbench.families.layers.softmax import Softmax

NETWORK = """[DNNMark] run_mode=composed
[Convolution] name=stem n=2 c=3 h=10 w=8 previous_layer=null num_output=4 kernel_size=3 pad=1 pad_w=0
[BatchNorm] name=norm previous_layer=stem epsilon=2e-5
[Activation] name=relu previous_layer=norm
[Activation] name=twin previous_layer=norm
[LRN] name=local previous_layer=relu
[Pooling] name=pool previous_layer=local
[Dropout] name=drop previous_layer=pool dropout_probability=.25
[FullyConnected] name=head previous_layer=drop num_output=7
[Softmax] name=odds previous_layer=head
[Bypass] previous_layer=odds
""".replace(" ", "\n")
QUICK_FLAGS = ["--repetitions", "2", "--benchmark_min_time=1x", "--cpu-threads", "1", "--out", "out.json"]


def parse_standalone_layer(kind, keys=""):
    """The layer's header is on line 3, and its first key on line 8."""
    return parse_network(f"[DNNMark] run_mode=standalone [{kind}] n=2 c=3 h=8 w=8 {keys}".replace(" ", "\n"))


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path("net.dnnmark")
    path.write_text(NETWORK)
    return path


def test_composed_network_propagates_shapes():
    shapes = {layer.name: layer.output_shape for layer in parse_network(NETWORK).layers}
    assert [shapes[name] for name in ("stem", "twin", "pool")] == [(2, 4, 10, 6), (2, 4, 10, 6), (2, 4, 5, 3)]
    assert shapes["Bypass"] == (2, 7, 1, 1)


def test_backward_steps_run_in_reverse_order():
    order = [
        f"{step.label}_{layer.index}" for layer, step in parse_network(NETWORK).schedule_steps(DIRECTIONS)
    ]
    assert order[:2] == ["ConvFwd_0", "BnFwd_1"]
    assert order[9:14] == ["BypassFwd_9", "BypassBwd_9", "SoftmaxBwd_8", "FcBwdFilter_7", "FcBwdData_7"]
    assert order[-2:] == ["ConvBwdFilter_0", "ConvBwdData_0"]


@pytest.mark.parametrize(
    ("kind", "keys", "problem"),
    [
        ("Pooling", "", Pooling(2, 3, 8, 8, window=(3, 3), ceil=True)),
        ("Pooling", "kernel_size_w=5 kernel_size=2 stride_h=1", Pooling(2, 3, 8, 8, stride=(1, 2))),
        ("LRN", "local_size=3 alpha=.5 beta=1 k=4", Lrn(2, 3, 8, 8, size=3, alpha=0.5, beta=1, k=4)),
        (
            "Activation",
            "activation_mode=clipped_relu",
            Activation(2, 3, 8, 8, mode="clipped_relu", coefficient=6),
        ),
        (
            "Softmax",
            "softmax_algo=log softmax_mode=instance",
            Softmax(2, 3, 8, 8, algorithm="log", mode="instance"),
        ),
        ("BatchNorm", "", BatchNorm(2, 3, 8, 8, mode="per_activation")),
        (
            "BatchNorm",
            "batchnorm_mode=spatial save_intermediates=false exp_avg_factor=.5 epsilon=1E-3",
            BatchNorm(2, 3, 8, 8, saves=False, average_factor=0.5, epsilon=1e-3),
        ),
        ("Dropout", "random_seed=9 previous_layer=ignored", Dropout(2, 3, 8, 8, seed=9)),
    ],
)
def test_keys_and_defaults_set_problem_fields(kind, keys, problem):
    assert parse_standalone_layer(kind, keys).layers[0].steps[0].problem == problem


def test_fully_connected_layer_has_three_gemms():
    assert [
        step.create_case(on_cpu=False).name
        for step in parse_standalone_layer("FullyConnected", "num_output=5").layers[0].steps
    ] == [
        "SGEMM/cublas/NT/M:2/N:5/K:192/manual_time",
        "SGEMM/cublas/TN/M:5/N:192/K:2/manual_time",
        "SGEMM/cublas/NN/M:2/N:192/K:5/manual_time",
    ]


@pytest.mark.parametrize(
    ("keys", "expected_names"),
    [
        ("", "best best best"),
        ("propagation=false algo=cudnn", "best cudnn"),
        ("algo=fft algod=winograd_nonfused", "fft fft winograd_nonfused"),
        ("algo=3 algod=1 conv_fwd_pref=specify_workspace_limit", "cudnn algo_3 algo_1"),
        ("algo=auto conv_fwd_pref=no_workspace conv_bwd_data_pref=no_workspace", "implicit_gemm best algo_0"),
    ],
)
def test_algorithm_keys_select_implementations(keys, expected_names):
    cases = [
        step.create_case(on_cpu=False) for step in parse_standalone_layer("Convolution", keys).layers[0].steps
    ]
    assert [case.implementation.name.removeprefix("cudnn_") for case in cases] == expected_names.split()


@pytest.mark.parametrize(
    ("keys", "output_size", "warning_count"),
    [("", 4, 0), ("kernel_size=2 pad=1 stride=3", 3, 0), ("kernel_size=1 stride=2", 4, 1)],
)
def test_pooling_rounds_up_and_omits_empty_window(keys, output_size, warning_count):
    network = parse_standalone_layer("Pooling", keys)
    assert (network.layers[0].output_shape, len(network.warnings)) == (
        (2, 3, output_size, output_size),
        warning_count,
    )


def test_invalid_preference_only_warns():
    network = parse_standalone_layer("Convolution", "conv_bwd_filter_pref=$unexpanded")
    assert network.layers == parse_standalone_layer("Convolution").layers
    assert re.fullmatch(r"line 8: conv_bwd_filter_pref .*'\$unexpanded'; using fastest", *network.warnings)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + NETWORK.replace("\n", "\r\n"),
        NETWORK.replace("\n", "\r"),
        NETWORK.upper(),
        NETWORK.replace("layer=stem", "layer=Stem"),
        "My net\n\n" + NETWORK.replace("=", " =\t").replace("\n", " \n\n  # note\n  ").replace("[", "[ "),
        NETWORK.replace("c=3", "c=3  # colours").replace("]", "] # a layer"),
    ],
    ids=["BOM and CRLF", "CR", "uppercase", "layer name case", "title and spaces", "trailing comments"],
)
def test_case_whitespace_and_comments_are_ignored(text, config):
    config.write_bytes(text.encode())
    steps = [
        [layer.steps for layer in network.layers]
        for network in (read_network(config), parse_network(NETWORK))
    ]
    assert steps[0] == steps[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "kernel_size",
            "kernelsize",
            "line 11: [Convolution] has no key 'kernelsize'; did you mean kernel_size?",
        ),
        ("[LRN]", "[LNR]", "line 24: unknown section '[LNR]'"),
        ("[LRN]", "[DNNMark]", "line 24: [DNNMark] must appear once"),
        ("[DNNMark]", "", "line 3: [DNNMark] must appear once"),
        ("composed", "none", "line 2: run_mode must be standalone or composed"),
        ("composed", "standalone", "line 14: this [BatchNorm] requires n, c, h, w"),
        ("c=3", "c 3", "line 6: 'c 3' is neither"),
        ("c=3", "c=3.5", "line 6: c must be an integer"),
        ("c=3", "", "line 3: this [Convolution] requires c"),
        ("pad=1", "stride=0", "line 12: stride must be an integer from 1"),
        ("pad=1", "conv_mode=transpose", "line 12: conv_mode must be one of"),
        ("pad=1", "algod=7", "line 12: algod must be one of"),
        ("w=8", "w=2", "line 3: in this [Convolution], "),
        ("2e-5", "1e-6", "line 14: in this [BatchNorm], epsilon must be"),
        ("2e-5", "0,1", "line 17: epsilon must be a number such as"),
        ("epsilon=2e-5", "c=5", "line 17: c is 5, but the output of 'stem' has c=4"),
        ("layer=stem", "layer=relu", "line 16: no earlier layer is named 'relu'"),
    ],
)
def test_errors_include_line_number(old, new, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        parse_network(NETWORK.replace(old, new))


def test_file_size_and_layer_count_are_limited(config):
    config.write_text(NETWORK + "#" * MAX_BYTES)
    with pytest.raises(UsageError, match="at most 1 MiB"):
        read_network(config)
    with pytest.raises(UsageError, match=f"at most {MAX_LAYERS} layers"):
        parse_network("[DNNMark]\n" + "[Bypass]\n" * (MAX_LAYERS + 1))


VALUES = st.sampled_from(
    ["0", "1", "2", "7", "-1", ".5", "1e999", "2147483647", "9" * 5000, "", "fft", "stem"]
)


@st.composite
def generate_mutated_configs(draw):
    lines = NETWORK.splitlines()
    for _ in range(draw(st.integers(1, 3))):
        index = draw(st.integers(1, len(lines)))
        kind = next((line[1:-1] for line in lines[index - 1 :: -1] if line[1:-1] in KEYS), "DNNMark")
        assignments = st.tuples(st.sampled_from(list(KEYS[kind])), VALUES).map("=".join)
        lines[index : index + draw(st.integers(0, 1))] = [
            draw(st.one_of(assignments, assignments, st.text()))
        ]
    return "\n".join(lines)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(generate_mutated_configs() | st.text())
def test_arbitrary_text_parses_or_raises_short_usage_error(text):
    try:
        steps = parse_network(text).schedule_steps(DIRECTIONS)
        outcome = steps[-1][1].create_case(on_cpu=False).name
    except UsageError as error:
        outcome = str(error)
    assert re.fullmatch(r".*/manual_time|.*\bline\b.*", outcome)
    assert outcome.isprintable()
    assert len(outcome) < 400


def test_list_accepts_dnnmark_flags(config, capsys):
    assert main(["dnnmark", "-config", str(config), "-warmup", "1", "--debuginfo=1", "--list"]) == 0
    names = capsys.readouterr().out.splitlines()
    assert names[0].startswith("CONV/cudnn_best/forward/fp32/NCHW/N:2/C:3/H:10/W:8/K:4/R:3/S:3/pad_h:1")
    assert len(names) == 20  # of 22 steps, since the two activations are equal problems
    assert main(["dnnmark", str(config), "--direction", "forward", "--list"]) == 0
    assert capsys.readouterr().out.splitlines() == names[:9]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "a config file is required"),
        (["absent"], "cannot read absent"),
        (["net.dnnmark", "--out=net.dnnmark"], "twice"),
    ],
)
def test_invalid_arguments_exit_with_status_2(arguments, message, config, capsys):
    assert main(["dnnmark", *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("target_flag", ["--cpu", pytest.param("--require-gpu", marks=pytest.mark.gpu)])
def test_total_time_sums_all_steps_and_passes(target_flag, config, capsys):
    arguments = [flag for flag in QUICK_FLAGS if "min_time" not in flag]
    assert main(["dnnmark", str(config), target_flag, "-iterations", "5", *arguments]) == 0
    output, rows = capsys.readouterr().out, json.loads(Path("out.json").read_text())["benchmarks"]
    assert {row["iterations"] for row in rows if row["run_type"] == "iteration"} == {3}
    medians = [row for row in rows if row.get("aggregate_name") == "median"]
    microseconds = sum(row["real_time"] * (1 + row["name"].startswith("ACTIVATION")) for row in medians)
    total = float(re.search(r"Total running time\(ms\): (.*)", output)[1])
    assert total == pytest.approx(5 * microseconds / 1000, rel=1e-4)
    assert re.search(r"\nhead +2x4x5x3 +FcFwd_7 ", output)


def test_total_time_is_omitted_if_a_step_is_skipped(config, capsys):
    Path("tiny").write_text("[DNNMark] run_mode=standalone [Bypass] n=1 c=1 h=1 w=1".replace(" ", "\n"))
    flags = ["--cpu", "--cpu-budget", "1e5", "--direction=forward", *QUICK_FLAGS]
    assert main(["dnnmark", str(config), "tiny", *flags]) == 0
    first, second = capsys.readouterr().out.split("\ntiny\n")
    assert "There is no total: 6 of 10 steps" in first
    assert ("Total running time" in first, "Total running time" in second) == (False, True)
