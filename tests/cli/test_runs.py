"""Tests complete runs with the real worker, on the CPU."""

import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pyperf
import pytest

import tcbench
from tcbench.cli.main import main
from tcbench.gemm.precisions import SGEMM
from tests.support.cli import COMMAND, enter_directory

SMALL = ["--filter", "SGEMM/openblas", "--shape", "8x8x8", "--benchmark_min_time=2x", "--cpu-threads", "1"]
NAME = "SGEMM/openblas/NT/M:8/N:8/K:8/manual_time"


@pytest.fixture(autouse=True)
def _enter_empty_directory_without_gpu(tmp_path, monkeypatch):
    enter_directory(tmp_path, monkeypatch)


def read_json(path):
    return json.loads(Path(path).read_text(), parse_constant=pytest.fail)


def list_run_names(document):
    return list(dict.fromkeys(row["run_name"] for row in document["benchmarks"]))


def test_default_output_is_a_table_and_a_json_path(capsys):
    assert (
        main([*SMALL, "--pyperf-out", "samples.json", "--benchmark_context=commit=abc", "--seed", "5"]) == 0
    )
    (path,) = Path("results/runs").iterdir()
    output = capsys.readouterr().out
    assert f"Results: {path}" in output
    assert "\n  openblas " in output
    assert output.count("Skipped 1 case: ") == 1

    document = read_json(path)
    assert list_run_names(document) == [NAME]
    assert [row["iterations"] for row in document["benchmarks"]] == [2] * 9 + [9] * 4
    expected = {
        "commit": "abc",
        "seed": "5",
        "cpu_threads": "1",
        "complete": "true",
        "result_format_version": "1",
    }
    assert expected.items() <= document["context"].items()
    assert document["context"]["skipped:" + NAME.replace("openblas", "cublas_best")]

    samples = pyperf.BenchmarkSuite.load("samples.json").get_benchmark(NAME).get_values()
    assert [value * 1e6 for value in samples] == pytest.approx(
        [row["real_time"] for row in document["benchmarks"][:9]]
    )


def test_standard_output_contains_only_the_selected_format(capsys):
    flags = ["--benchmark_format=json", "--benchmark_display_aggregates_only", "--benchmark_time_unit=ns"]
    assert main([*SMALL, *flags, "--no-baseline", "--repetitions", "2", "--out", "out.csv"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert {(row["run_type"], row["time_unit"]) for row in document["benchmarks"]} == {("aggregate", "ns")}
    assert not any(key.startswith("skipped:") for key in document["context"])
    assert len(list(csv.DictReader(Path("out.csv").read_text().splitlines()))) == 2 + 4


def test_dry_run_writes_console_format_to_file(capsys):
    flags = ["--benchmark_dry_run", "--benchmark_out=out.txt", "--benchmark_out_format=console"]
    assert main([*SMALL, *flags, "--benchmark_format=console"]) == 0
    output, errors = capsys.readouterr()
    assert "dry_run: true" in errors
    assert [line.split()[5] for line in output.splitlines() if line.startswith(NAME)] == ["1"]
    assert "dry_run: true" in Path("out.txt").read_text()
    assert Path("out.txt").read_text().endswith(output)


def test_incorrect_output_writes_an_error_row_and_exits_1(capsys):
    tcbench.implements("SGEMM", name="zeros", place="cpu")(lambda problem, arrays: lambda: arrays.c.fill(0))
    assert main([*SMALL, "--filter", "SGEMM/(zeros|openblas)", "--out", "out.json"]) == 1
    assert "1 case measured and verified, 1 FAILED" in capsys.readouterr().out
    failed = {row["name"] for row in read_json("out.json")["benchmarks"] if row.get("error_occurred")}
    assert failed == {NAME.replace("openblas", "zeros")}


def test_nothing_runnable_exits_2_and_keeps_the_old_file(capsys):
    Path("out.json").write_text("earlier results")
    assert main([*SMALL, "--filter", "SGEMM/cublas", "--out", "out.json"]) == 2
    assert "nothing to run" in capsys.readouterr().err
    assert Path("out.json").read_text() == "earlier results"


def test_missing_required_gpu_exits_1_with_one_line(capsys):
    assert main([*SMALL, "--require-gpu"]) == 1
    assert capsys.readouterr().err.count("\n") == 1


def test_info_lists_missing_dependencies(capsys):
    assert main(["info"]) == 0
    libraries, missing = capsys.readouterr().out.split("Missing")
    assert tcbench.__version__ in libraries
    assert "driver 580" in missing


def test_redirected_standard_output_can_be_the_result_file():
    command = [*COMMAND, *SMALL, "--out", "/dev/stdout", "--pyperf-out", os.devnull]
    with Path("out.json").open("w") as file:
        process = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True, check=True)
    assert list_run_names(read_json("out.json")) == [NAME]
    assert "\n  openblas " in process.stderr
    assert Path(os.devnull).is_char_device()


SECOND_CASE_STALLS = """
import sys, time, numpy, tcbench
from tcbench.cli.main import main

@tcbench.implements("DGEMM", place="cpu")
def stalling(problem, arrays):
    time.sleep(20 if problem.m == 9 else 0)
    return lambda: numpy.matmul(arrays.a, arrays.b, out=arrays.c)

sys.exit(main("--filter stalling --shape 8x8x8 --shape 9x9x9 --out out.json --no-baseline".split()))
"""


@pytest.mark.parametrize(
    ("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_interrupted_run_keeps_its_finished_cases(signal_number, status):
    with subprocess.Popen(
        [sys.executable, "-c", SECOND_CASE_STALLS],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        assert any("stalling" in line for line in process.stdout)
        process.send_signal(signal_number)
        _, errors = process.communicate()
    assert process.returncode == status
    assert "Traceback" not in errors
    assert list_run_names(read_json("out.json")) == ["DGEMM/stalling/NT/M:8/N:8/K:8/manual_time"]
    assert read_json("out.json")["context"]["complete"] == "false"


def test_write_error_exits_1_with_one_line(capsys):
    assert main([*SMALL, "--out", "/dev/full"]) == 1
    assert capsys.readouterr().err == "tcbench: cannot write /dev/full: No space left on device\n"


def test_run_returns_results_and_is_silent(tmp_path, capfd):
    results = tcbench.run(filter="SGEMM/openblas", shapes=(8, 8, 8), repetitions=2, iterations=1)
    statuses = {result.case.implementation.name: result.status for result in results}
    assert statuses == {"openblas": "ok", "cublas_best": "skipped"}
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == []


def test_run_accepts_every_shape_source_and_writes_out():
    Path("shapes.csv").write_text("M,N,K\n4,4,4\n")
    results = tcbench.run(
        "SGEMM/openblas",
        shapes=["2x2x2", (3, 3, 3), "shapes.csv"],
        problems=[tcbench.Gemm(1, 1, 1, precision=SGEMM)],
        out="out.json",
        baseline=False,
        iterations=1,
    )
    assert [result.case.problem.m for result in results] == [1, 2, 3, 4]
    assert list_run_names(read_json("out.json")) == [result.name for result in results]


@pytest.mark.parametrize(
    "arguments",
    [{"shapes": []}, {"shapes": [(1, 2.5, 3)]}, {"shapes": 64}, {"suite": "absent"}, {"repetitions": 0}],
)
def test_run_rejects_invalid_arguments(arguments):
    with pytest.raises(tcbench.UsageError):
        tcbench.run(**arguments)
