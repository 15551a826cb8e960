"""No output destroys an earlier result, an input, source code or a concurrent run's results."""

import errno
import fcntl
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import tcbench
from tcbench.cli.main import main
from tcbench.reporting.append_file import AppendFile
from tcbench.reporting.output_paths import reserve_output_paths
from tcbench.reporting.result_files import read_run
from tests.support.cli import SMALL_RUN, enter_directory, run_tcbench, write_files
from tests.support.recorded import make_rows, write_result_file

RUN_FLAGS = ["--filter=DGEMM/openblas", *SMALL_RUN]


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    enter_directory(tmp_path, monkeypatch)
    write_result_file("input.json", make_rows("case/1", 1))


def run_from_python(path, shapes="2x2x2"):
    """Returns the exit status that the command line would."""
    try:
        tcbench.run("DGEMM/openblas", shapes=shapes, out=path, baseline=False, repetitions=1, iterations=1)
    except tcbench.UsageError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


@pytest.fixture(
    params=[
        pytest.param(lambda path: main([*RUN_FLAGS, "--out", path]), id="out"),
        pytest.param(lambda path: main([*RUN_FLAGS, "--benchmark_out", path]), id="benchmark_out"),
        pytest.param(
            lambda path: main([*RUN_FLAGS, "--out", os.devnull, "--pyperf-out", path]), id="pyperf-out"
        ),
        pytest.param(lambda path: main(["report", "input.json", "--out", path]), id="report"),
        pytest.param(run_from_python, id="python"),
    ]
)
def write_output(request):
    return request.param


def test_existing_file_is_backed_up_under_an_unused_name(write_output):
    write_files({"run.csv": "earlier", "run.csv.~1~": "earliest"})
    assert write_output("run.csv") == 0
    assert len(Path("run.csv").read_text()) > 100
    assert {path.name: path.read_text() for path in Path().glob("run.csv?*")} == {
        "run.csv.~1~": "earliest",
        "run.csv.~2~": "earlier",
    }
    assert list(Path().glob(".*")) == []


def test_directory_reader_ignores_the_backup(capsys):
    Path("runs").mkdir()
    write_result_file("runs/run.json", make_rows("earlier/1", 1))
    assert main([*RUN_FLAGS, "--shape=3x3x3", "--out", "runs/run.json"]) == 0
    assert "run.json.~1~" in capsys.readouterr().out
    assert [name.split("/")[0] for name in read_run("runs").cases] == ["DGEMM", "DGEMM"]
    assert list(read_run("runs/run.json.~1~").cases) == ["earlier/1"]


@pytest.mark.parametrize("name", ["helper.py", "kernel.cu", "link.csv"])
def test_source_file_is_rejected(write_output, capsys, name):
    write_files({"helper.py": "source", "kernel.cu": "source"})
    Path("link.csv").symlink_to("helper.py")
    assert write_output(name) == 2
    assert "is a source file" in capsys.readouterr().err
    assert Path(name).read_text() == "source"


def test_shapes_file_is_rejected_from_python(capsys):
    write_files({"shapes.csv": "M,N,K\n2,2,2\n"})
    assert run_from_python("./shapes.csv", shapes=iter(["3x3x3", [Path("shapes.csv")]])) == 2
    assert "given twice" in capsys.readouterr().err
    assert Path("shapes.csv").read_text() == "M,N,K\n2,2,2\n"


def test_path_in_use_is_rejected(write_output, capsys):
    Path("link.csv").symlink_to("run.csv")
    with reserve_output_paths([Path("run.csv")]):
        assert write_output("link.csv") == 2
    assert "another tcbench process" in capsys.readouterr().err
    assert not Path("run.csv").exists()


SECOND_RUN_SCRIPT = f"""
import pathlib, numpy, tcbench
from tests.support.cli import run_tcbench

@tcbench.implements("DGEMM", place="cpu")
def mine(problem, arrays):
    second = run_tcbench(*{RUN_FLAGS!r}, "--out=out.json", "--resume")
    pathlib.Path("second.txt").write_text(f"{{second.returncode}} {{second.stderr}}")
    return lambda: numpy.matmul(arrays.a, arrays.b, out=arrays.c)
"""


def test_second_run_is_rejected_while_the_first_measures():
    write_files({"mine.py": SECOND_RUN_SCRIPT})
    assert run_tcbench("--load=mine.py", *SMALL_RUN, "--out=out.json").returncode == 0
    assert Path("second.txt").read_text().startswith("2 tcbench: cannot write out.json: another")
    assert [name.split("/")[1] for name in read_run("out.json").cases] == ["mine"]


def test_both_runs_are_kept_on_a_file_system_without_locks(monkeypatch):
    def fail_to_lock(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", fail_to_lock)
    path = Path("out.json")
    with reserve_output_paths([path]), closing(AppendFile(path, b"", b"")) as first:
        first.append(b"first")
        assert main([*RUN_FLAGS, "--out", str(path)]) == 0
        first.append(b" run")
    assert (path.read_text(), len(read_run("out.json.~2~").cases)) == ("first run", 1)


@pytest.mark.parametrize("arguments", [["--list"], ["compare", "input.json", "input.json"], RUN_FLAGS])
def test_closed_standard_output_is_a_one_line_error(arguments):
    process = run_tcbench(*arguments, preexec_fn=lambda: os.close(1))
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert "standard output is closed" in process.stderr


def test_run_works_with_closed_standard_input_and_error():
    process = run_tcbench(*RUN_FLAGS, "--out=out.json", preexec_fn=lambda: (os.close(0), os.close(2)))
    assert (process.returncode, len(read_run("out.json").cases)) == (0, 1)


def test_python_run_works_with_closed_streams_and_a_path_object_in_sys_path():
    script = "import pathlib, sys, tcbench; sys.path.insert(0, pathlib.Path.cwd())\n"
    script += "tcbench.run('DGEMM/openblas', shapes='2x2x2', out='out.json', iterations=1)"
    subprocess.run([sys.executable, "-c", script], preexec_fn=lambda: os.closerange(0, 3), check=True)
    assert [case.failure for case in read_run("out.json").cases.values()] == [""]
