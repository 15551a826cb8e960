"""Tests `--shard` and `--resume` with the real worker, on the CPU."""

import json
import resource
import subprocess
from pathlib import Path

import pytest

import tcbench
from tcbench.cli.main import main
from tcbench.core import implementation
from tcbench.reporting.result_files import read_document, read_run
from tests.support.cli import COMMAND, enter_directory
from tests.support.harness import prepare_correct_cpu

SHAPES = [f"--shape={size}x{size}x{size}" for size in (2, 3, 4)]
SWEEP = ["--filter", "DGEMM/openblas", *SHAPES, "--benchmark_min_time=1x", "--cpu-threads", "1"]
RESUME = ["--out", "out.json", "--resume"]


@pytest.fixture(autouse=True)
def _enter_empty_directory_without_gpu(tmp_path, monkeypatch):
    enter_directory(tmp_path, monkeypatch)


def test_shards_partition_the_sweep_by_problem(capsys):
    def list_names(*flags):
        assert main(["--list", "--filter", "HGEMM", *flags]) == 0
        return capsys.readouterr().out.split()

    shards = [list_names("--shard", f"{number}/3") for number in (1, 2, 3)]
    assert sorted(name for shard in shards for name in shard) == sorted(list_names())
    problems = [{name.split("/", 2)[2] for name in shard} for shard in shards]
    assert sum(map(len, problems)) == len(set().union(*problems))


def test_directory_of_shards_is_read_as_one_run():
    for number in (1, 2):
        assert main([*SWEEP, "--shard", f"{number}/2", "--out", f"{number}.json"]) == 0
    run = read_run(".")
    assert (len(run.cases), len(run.skipped), run.notes) == (3, 3, [])


def test_resume_finishes_a_sweep_whose_write_failed(capsys):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    command = [*COMMAND, *SWEEP, *RESUME]
    assert subprocess.run(command, capture_output=True, preexec_fn=limit_file_size).returncode == 1
    before = read_document(Path("out.json")).rows
    assert len(before) == 1

    assert main([*SWEEP, *RESUME]) == 0
    assert "1 case kept from the earlier run\n2 cases measured" in capsys.readouterr().out
    after = read_document(Path("out.json"))
    assert before.items() <= after.rows.items()
    assert [rows[0]["per_family_instance_index"] for rows in after.rows.values()] == [0, 1, 2]
    assert (after.context["complete"], len(after.skipped)) == ("true", 3)

    assert main([*SWEEP, *RESUME]) == 0
    repeated = read_document(Path("out.json"))
    assert (repeated.rows, repeated.skipped) == (after.rows, after.skipped)


def test_resume_retries_a_failed_case_with_its_baseline():
    del implementation.registry["DGEMM"]["cublas_best"]
    tcbench.implements("DGEMM", name="cublas_best", place="cpu")(prepare_correct_cpu)
    tcbench.implements("DGEMM", name="mine", place="cpu")(lambda problem, arrays: lambda: None)
    flags = ["--filter", "DGEMM/mine", SHAPES[0], "--benchmark_min_time=1x", *RESUME]
    assert main(flags) == 1
    _, baseline = read_run("out.json").cases.values()
    tcbench.implements("DGEMM", name="mine", place="cpu")(lambda *arguments: prepare_correct_cpu(*arguments))
    assert main(flags) == 0
    kept, retried = read_run("out.json").cases.values()
    assert kept == baseline
    assert "speedup" in retried.counters


def test_resume_rejects_different_settings_or_device(capsys):
    assert main([*SWEEP, *RESUME]) == 0
    document = json.loads(Path("out.json").read_text())
    document["context"]["gpu"] = "NVIDIA T4"
    Path("out.json").write_text(json.dumps(document))
    assert main([*SWEEP, *RESUME, "--repetitions", "3"]) == 2
    assert "gpu (NVIDIA T4 vs none), repetitions (9 vs 3)" in capsys.readouterr().err
    assert json.loads(Path("out.json").read_text()) == document
