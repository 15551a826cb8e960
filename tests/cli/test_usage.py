"""Tests the command lines that start no worker."""

import subprocess
import sys

import pytest

import tcbench
from tcbench.cli.main import main
from tests.support.cli import COMMAND
from tests.support.recorded import make_rows, write_result_file


@pytest.fixture(autouse=True)
def _enter_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--filter HGEMM(", "not a valid regex"),
        ("--filter HGEM_M", "did you mean 'HGEMM'?"),
        ("--filtre HGEMM", "did you mean --filter?"),
        ("inf", "did you mean info?"),
        ("--repetitions 0", "repetitions must be"),
        ("--repetitions -3", "repetitions must be"),
        ("--repetitions many", "--repetitions"),
        ("--cpu-threads 0", "cpu_threads must be"),
        ("--cpu-budget nan", "cpu_budget must be"),
        ("--timeout 0", "timeout must be"),
        ("--device -1", "device must be"),
        ("--cache hot", "cold, warm"),
        ("--shape 0x1x1", "'0' is not an integer"),
        ("--shape 64", "not a shape"),
        ("--shapes absent.csv", "cannot read absent.csv"),
        ("--batch 0", "--batch"),
        ("--alpha inf", "--alpha"),
        ("--trans NX", "--trans"),
        ("--suite smal", "did you mean small?"),
        ("--benchmark_min_time=abc", "neither a time"),
        ("--benchmark_min_time=0x", "iterations must be"),
        ("--benchmark_min_time=-1s", "min_time must be"),
        ("--benchmark_format=xml", "--benchmark_format"),
        ("--benchmark_time_unit=h", "--benchmark_time_unit"),
        ("--benchmark_context=commit", "not key=value"),
        ("--pyperf-out absent/samples.json", "cannot write absent/samples.json"),
        ("--pyperf-out ./kept.json", "given twice"),
        ("--out absent/out.json", "cannot write absent/out.json"),
        ("--out kept.json/out.json", "cannot write"),
        ("--shard 0/2", "I from 1 to N"),
        ("--shard 3", "is not I/N"),
        ("--shard 2/2 --filter SGEMM --shape 1x1x1", "nothing to run"),
        ("--load kernel.cu", "requires a Python file"),
        ("--resume", "kept.json: expected exactly one document"),
        ("--resume --out kept.csv", "requires --out with a JSON file"),
        ("--resume --pyperf-out samples.json", "cannot be combined with"),
        ("--out .", "it is a directory"),
    ],
)
def test_invalid_usage_exits_2_with_one_line_and_modifies_no_file(tmp_path, capsys, arguments, message):
    kept = tmp_path / "kept.json"
    kept.write_text("earlier results")
    assert main(["--out", "kept.json", *arguments.split()]) == 2
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert message in errors
    assert (list(tmp_path.iterdir()), kept.read_text()) == ([kept], "earlier results")


@pytest.mark.parametrize(
    "arguments",
    ["--list --filter ^SGEMM/openblas", "--benchmark_list_tests=true --benchmark_filter=^SGEMM/openblas"],
)
def test_list_prints_only_the_matching_names(tmp_path, capsys, arguments):
    (tmp_path / "shapes.csv").write_text("K;N;M;trans\n1;2;3;TN\n")
    assert main([*arguments.split(), "--shape", "4x5x6", "--shapes", "shapes.csv", "--batch", "2"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "SGEMM/openblas/NT/M:4/N:5/K:6/batch:2/manual_time",
        "SGEMM/openblas/TN/M:3/N:2/K:1/batch:2/manual_time",
    ]
    assert not (tmp_path / "results").exists()


def test_flags_override_environment_defaults(monkeypatch, capsys):
    monkeypatch.setenv("BENCHMARK_LIST_TESTS", "true")
    monkeypatch.setenv("BENCHMARK_FILTER", "DGEMM/openblas")
    main(["--shape", "1x1x1"])
    main(["--shape", "1x1x1", "--filter", "SGEMM/openblas"])
    assert [name.split("/")[0] for name in capsys.readouterr().out.split()] == ["DGEMM", "SGEMM"]


@pytest.mark.parametrize(
    "arguments", ["--help", "--list", "--version", "info --help", "compare a.json a.json", "report a.json"]
)
def test_no_cuda_library_is_imported(arguments):
    write_result_file("a.json", make_rows("case/1", 1))
    command = [sys.executable, "-X", "importtime", "-m", "tcbench", *arguments.split()]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in process.stderr.splitlines()}
    assert process.stdout
    assert "tcbench" in packages
    assert not packages & {"cuda", "cupti", "cupy", "cupyx", "nvmath", "pynvml"}


def test_closed_pipe_prints_no_traceback():
    command = [*COMMAND, "--list", "--suite", "tcu_scope_gemm", "--trans", "all"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_public_names_resolve():
    assert all(getattr(tcbench, name) is not None and name in dir(tcbench) for name in tcbench.__all__)
    assert not hasattr(tcbench, "absent")
