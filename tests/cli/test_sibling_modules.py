"""Tests the import resolution of `--load` files."""

import os
import py_compile
from pathlib import Path

import pytest

from tcbench.reporting.result_files import read_document
from tests.support.cli import SMALL_RUN, enter_directory, run_tcbench, write_files

# The skip message reports which modules the file imported.
REPORTER = """\
import importlib, tcbench
import eager

@tcbench.implements("DGEMM", name="{name}", place="cpu")
def prepare(problem, arrays):
    import package.inner
    from namespace import portion

    def call():
        modules = eager, package.inner, portion, importlib.import_module("lazy")
        assert importlib.import_module("eager") is eager
        raise tcbench.Unsupported(" ".join(module.ORIGIN for module in modules))
    return call
"""
OPENBLAS = ["--filter", "DGEMM/(openblas|first|second)", *SMALL_RUN, "--out=out.json"]


@pytest.fixture(autouse=True)
def _enter_empty_directory(tmp_path, monkeypatch):
    enter_directory(tmp_path, monkeypatch)


def write_checkout(directory, name):
    modules = ("eager.py", "lazy.py", "package/__init__.py", "package/inner.py", "namespace/portion.py")
    write_files({f"{directory}/{module}": f"ORIGIN = {name!r}" for module in modules})
    write_files({f"{directory}/mine.py": REPORTER.format(name=name)})


def run_and_read_origins(*files):
    process = run_tcbench(*(f"--load={file}" for file in files), *OPENBLAS, "--shape=3x3x3")
    assert process.returncode == 0, process.stdout + process.stderr
    skipped = read_document(Path("out.json")).skipped
    return {(name.split("/")[1], origin) for name, reason in skipped.items() for origin in reason.split()}


@pytest.mark.parametrize("is_on_python_path", [False, True])
def test_siblings_take_precedence_over_the_working_directory(monkeypatch, tmp_path, is_on_python_path):
    write_checkout("base", "first")
    write_checkout(".", "second")
    if is_on_python_path:
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert run_and_read_origins("base/mine.py") == {("first", "first")}


def test_each_directory_has_its_own_modules():
    write_checkout("base", "first")
    write_checkout(".", "second")
    assert run_and_read_origins("base/mine.py", "mine.py") == {("first", "first"), ("second", "second")}


def test_module_from_the_working_directory_does_not_replace_a_later_sibling():
    write_checkout("base", "first")
    write_checkout(".", "second")
    Path("base/eager.py").unlink()
    write_checkout("other", "second")
    Path("eager.py").write_text("ORIGIN = 'working_directory'")
    expected = {("first", "first"), ("first", "working_directory"), ("second", "second")}
    assert run_and_read_origins("base/mine.py", "other/mine.py") == expected


@pytest.mark.parametrize("directory", ["base", "."])
def test_siblings_do_not_shadow_installed_libraries(directory):
    write_checkout(directory, "first")
    libraries = ("colorsys", "numpy", "pluggy")
    write_files({f"{directory}/{name}.py": "raise RuntimeError('shadows a library')" for name in libraries})
    write_files({f"{directory}/eager.py": f"import {', '.join(libraries)}\nORIGIN = 'first'"})
    assert run_and_read_origins(f"{directory}/mine.py") == {("first", "first")}


def test_stale_bytecode_is_ignored():
    write_checkout("base", "first")
    module = Path("base/package/inner.py")
    py_compile.compile(str(module), invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    status = module.stat()
    module.write_text("ORIGIN = 'fresh'")
    os.utime(module, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run_and_read_origins("base/mine.py") == {("first", "first"), ("first", "fresh")}
