"""A new family needs only its own directory, one line in the registry and its export."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tcbench.reporting.result_files import read_run
from tests.support.cli import enter_directory, run_tcbench, write_files
from tests.support.paths import REPOSITORY

PROBLEM = """
from dataclasses import dataclass

from tcbench.common.dtypes import DataType
from tcbench.core.problem import Expected, Operand, Problem

@dataclass(frozen=True)
class Negation(Problem):
    size: int

    family = "NEGATION"
    baseline = "numpy"
    input_patterns = ()
    description = property(lambda self: f"N:{self.size}")
    flops = property(lambda self: self.size)

    @property
    def operands(self):
        roles = {"x": "input", "out": "output"}
        return {name: Operand.contiguous(DataType.FP32, (self.size,), role) for name, role in roles.items()}

    def generate_inputs(self, pattern, xp, rng):
        return {"x": rng.standard_normal(self.size)}

    def compute_expected(self, pattern, xp, inputs):
        return {"out": Expected(-inputs["x"], 0.0)}
"""
GROUP = """
import numpy

from tcbench.core.family import FamilyGroup, Option
from tcbench.core.implementation import implements
from tcbench.families.negation.problem import Negation

@implements("NEGATION", name="numpy", place="cpu")
def prepare_numpy(problem, arrays):
    return lambda: numpy.negative(arrays.x, out=arrays.out)

class NegationGroup(FamilyGroup):
    def build_shape_sweeps(self, selection):
        return [[Negation(size)] for size in selection.options.get("negation_size", ())]

GROUP = NegationGroup(
    names=["NEGATION"],
    default_sweeps=[[Negation(64)]],
    suites={"negations": [Negation(8), Negation(16)]},
    generate_wide_problems=lambda sample_size: [Negation(sample_size(32, 32))],
    options=[Option("negation_size", "the element count", parse=int, is_repeatable=True)],
)
"""


def insert_before(path, anchor, text):
    source = Path(path).read_text()
    assert source.count(anchor) == 1
    Path(path).write_text(source.replace(anchor, text + anchor))


@pytest.fixture(autouse=True)
def _add_family(tmp_path, monkeypatch):
    enter_directory(tmp_path, monkeypatch)
    shutil.copytree(REPOSITORY / "tcbench", "tcbench")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    modules = {"__init__.py": "", "problem.py": PROBLEM, "group.py": GROUP}
    write_files({f"tcbench/families/negation/{name}": source for name, source in modules.items()})
    insert_before("tcbench/families/registry.py", ")\n\nGROUPS", '    "negation",\n')
    insert_before("tcbench/__init__.py", '"Pooling": ', '"Negation": "families.negation.problem", ')


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [("", [64]), ("--suite negations", [8, 16]), ("--suite wide", [32]), ("--negation-size 5", [5])],
)
def test_new_family_is_listed(flags, sizes):
    process = run_tcbench("--list", "--filter=NEGATION", *flags.split())
    expected = [f"NEGATION/numpy/N:{size}/manual_time" for size in sizes]
    assert process.stdout.split() == expected, process.stderr


def test_new_family_runs_from_the_command_line():
    process = run_tcbench("--suite=negations", "--benchmark_dry_run", "--out=out.json")
    assert process.returncode == 0, process.stdout + process.stderr
    assert [case.failure for case in read_run("out.json").cases.values()] == ["", ""]


def test_new_family_runs_from_python():
    code = "import tcbench; print(tcbench.run(problems=[tcbench.Negation(4)], iterations=1)[0].status)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "ok\n"
