import json
import re

import pytest

from tcbench.cli.main import main

SMALL = "-n 2 -c 4 -H 9 -W 8 -k 6 -y 3 -x 2"


def list_descriptions(capsys, command):
    assert main([*command.split(), "--list", "--filter", "/cudnn/"]) == 0
    return [
        name.removeprefix("CONV/cudnn/").removesuffix("/manual_time")
        for name in capsys.readouterr().out.split()
    ]


def test_defaults_match_op_driver(capsys):
    assert list_descriptions(capsys, "conv") == [
        f"{direction}/fp32/NCHW/N:100/C:3/H:32/W:32/K:32/R:3/S:3"
        for direction in ("forward", "data_gradient", "weight_gradient")
    ]


@pytest.mark.parametrize(
    "flags",
    [
        "-n 9 -n 2 -c 4 -H 9 -W 8 -k 6 -y 3 -x 2 -p 1 -q 0 -u 2 -v 3 -l 1 -j 2 -g 2 -F 4 "
        "-I NHWC -O NHWC -f NHWC",
        "--batchsize 2 --in_channels 4 --in_h 9 --in_w 8 --out_channels 6 --fil_h 3 --fil_w 2 --pad_h 1 "
        "--conv_stride_h 2 --conv_stride_w 3 --dilation_w 2 --group_count 2 --forw 4 "
        "--in_layout NHWC --out_layout nhwc --fil_layout NHWC",
    ],
)
def test_each_flag_sets_its_problem_field(capsys, flags):
    assert list_descriptions(capsys, f"convfp16 {flags}") == [
        "weight_gradient/fp16/NHWC/N:2/C:4/H:9/W:8/K:6/R:3/S:2"
        "/pad_h:1/stride_h:2/stride_w:3/dilation_w:2/groups:2"
    ]


def test_ignored_flags_do_not_change_problems(capsys):
    ignored_flags = (
        "-m conv -t 1 -V 0 -o 0 -_ 2 -! 32 -@ 3 -# 1 -$ 0 -^ 1 -r 0 -% 0 -Y 0 -X 0 -z default -Z 0 -w 1"
    )
    assert list_descriptions(
        capsys, f"conv {ignored_flags} -s 1 -P 0 -S -1 -b 0 -C cache"
    ) == list_descriptions(capsys, "conv")


@pytest.mark.parametrize(
    ("command", "precision"),
    [
        ("conv --conv_stride_d 0 --dilation_d 0", "fp32"),
        ("conv -! 8 -@ 5 -$ 2", "fp32"),
        ("convbfp16", "bf16"),
    ],
)
def test_command_selects_precision_and_ignores_depth_flags(capsys, command, precision):
    assert list_descriptions(capsys, f"{command} -F 1") == [
        f"forward/{precision}/NCHW/N:100/C:3/H:32/W:32/K:32/R:3/S:3"
    ]


def test_flipped_flag_adds_tag_to_case_name(capsys):
    assert "/flipped/" in list_descriptions(capsys, "conv --flipped")[0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-b 1", "-b/--bias cannot be '1'"),
        ("--spatial_dim 3", "--spatial_dim cannot be"),
        ("-z same", "--pad_mode cannot be"),
        ("-r 1", "--pad_val cannot be"),
        ("-d x.bin", "--in_data cannot be"),
        ("-o 1", "--dump_output cannot be"),
        ("-m trans", "--mode: 'trans' is not"),
        ("-I NHWC", "must agree"),
        ("-F 8", "--forw"),
        ("-g 2", "2 groups do not divide"),
        ("-y 33", "larger than the padded"),
        ("-n 0", "--batchsize"),
        ("-p -1", "--pad_h"),
        ("-n", "expected one argument"),
        ("-G 1", "unknown argument '-G'"),
    ],
)
def test_unsupported_flag_is_rejected_by_name(capsys, flags, message):
    assert main(["conv", *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_run_prints_stats_lines_and_writes_result_file(capsys, tmp_path):
    out = tmp_path / "run.json"
    assert main(f"conv {SMALL} -i 3 --repetitions 2 --out {out}".split()) == 0
    lines = [line.split(", ") for line in re.findall(r"^stats: (.*)", capsys.readouterr().out, re.MULTILINE)]
    rows = [dict(zip(header, row, strict=True)) for header, row in zip(lines[::2], lines[1::2], strict=True)]
    x, w, y = 4 * 2 * 4 * 9 * 8, 4 * 6 * 4 * 3 * 2, 4 * 2 * 6 * 7 * 7
    assert [(row["name"], int(row["bytesRead"]), int(row["bytesWritten"])) for row in rows] == [
        ("fwd-conv3x2", x + w, y),
        ("bwdd-conv3x2", w + y, x),
        ("bwdw-conv3x2", x + y, w),
    ]
    sizes = {
        "n": 2,
        "c": 4,
        "ho": 7,
        "wo": 7,
        "x": 2,
        "y": 3,
        "k": 6,
        "flopCnt": 2 * 2 * 4 * 6 * 3 * 2 * 7 * 7,
    }
    assert all({name: int(row[name]) for name in sizes} == sizes and float(row["timeMs"]) > 0 for row in rows)
    timed = [row for row in json.loads(out.read_text())["benchmarks"] if row["run_type"] == "iteration"]
    assert {row["iterations"] for row in timed} == {3}


def test_device_comes_from_the_environment(capsys, monkeypatch):
    monkeypatch.setenv("DEVICE_ID", "first")
    assert main(["conv", "--list"]) == 2
    assert "'first'" in capsys.readouterr().err


@pytest.fixture
def layers_path(tmp_path):
    path = tmp_path / "layers.csv"
    path.write_text(
        "model,N,C,H,W,K,R,S\nLeNet,1,1,28,28,6,5,5\nLeNet,1,6,12,12,16,5,5\nother,1,1,28,28,6,5,5\n"
    )
    return path


def test_shape_file_defaults_to_forward_fp16_nhwc_per_distinct_layer(capsys, layers_path):
    assert list_descriptions(capsys, f"--shapes {layers_path}") == [
        "forward/fp16/NHWC/N:1/C:1/H:28/W:28/K:6/R:5/S:5",
        "forward/fp16/NHWC/N:1/C:6/H:12/W:12/K:16/R:5/S:5",
    ]


def test_flags_select_model_direction_precision_and_layout(capsys, layers_path):
    options = "--conv-direction all --conv-precision tf32,BF16 --conv-layout nchw"
    names = list_descriptions(capsys, f"--shapes {layers_path} --model OTHER {options}")
    assert len(set(names)) == 6
    assert all(re.fullmatch(r"\w+/(tf32|bf16)/NCHW/N:1/C:1/.*", name) for name in names)
    assert len(list_descriptions(capsys, "--suite resnet50 --conv-direction forward")) == 23


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--shapes {} --model lenet5", "did you mean lenet?"),
        ("--shapes {} --filter bf16", "add --conv-precision bf16"),
        ("--shapes {} --batch 4", "apply only to GEMM and GEMV"),
        ("--shapes {} --conv-layout CHWN", "neither 'all' nor"),
        ("--suite large --conv-layout all", "require convolutions"),
        ("--suite resnet50 --model resnet", "--model requires --shapes"),
    ],
)
def test_inapplicable_option_is_rejected(capsys, layers_path, flags, message):
    assert main([*flags.format(layers_path).split(), "--list"]) == 2
    assert message in capsys.readouterr().err
