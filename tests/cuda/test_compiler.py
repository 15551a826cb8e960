"""The kernel cache. NVRTC needs no GPU."""

import subprocess
import sys
from pathlib import Path

import pytest

from tcbench.cuda import compiler, toolkit
from tcbench.cuda.compiler import CompileError, Source, compile_source
from tests.support.permissions import run_without_permission_override


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("TCBENCH_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "inner.cuh").write_text("constexpr int INNER = 1;")
    (tmp_path / "outer.cuh").write_text('#include "inner.cuh"')
    (tmp_path / "k.cu").write_text(
        '#include "outer.cuh"\nextern "C" __global__ void k(int* x) { *x = INNER + N; }'
    )
    return Source(str(tmp_path / "k.cu"), (("N", 1),))


def test_a_second_compile_is_a_hit(source):
    first = compile_source(source, "sm_80")
    written = first.path.stat().st_mtime_ns
    assert compile_source(source, "sm_80") == first
    assert first.path.stat().st_mtime_ns == written


def test_all_that_changes_the_binary_changes_the_entry(source, tmp_path, monkeypatch):
    paths = [compile_source(source, "sm_80").path, compile_source(source, "sm_90a").path]
    paths.append(compile_source(Source(source.file, (("N", 2),)), "sm_80").path)
    (tmp_path / "inner.cuh").write_text("constexpr int INNER = 2;")
    paths.append(compile_source(source, "sm_80").path)
    monkeypatch.setenv("TCBENCH_NVRTC_OPTIONS", "-lineinfo")
    paths.append(compile_source(source, "sm_80").path)
    monkeypatch.setattr(compiler, "find_toolkit", lambda: toolkit.find_toolkit()._replace(versions=["99.0"]))
    paths.append(compile_source(source, "sm_80").path)
    assert len(set(paths)) == len(paths)


@pytest.mark.parametrize(("suffix", "damage"), [(".cubin", b"\x7fELF"), (".json", b'["a'), (".json", b"7")])
def test_a_damaged_entry_is_a_miss(source, suffix, damage):
    path = compile_source(source, "sm_80").path
    whole = path.read_bytes()
    path.with_suffix(suffix).write_bytes(damage)
    assert compile_source(source, "sm_80").path.read_bytes() == whole


def write_kernel(directory, preamble, headers):
    files = headers | {"k.cu": preamble + '\nextern "C" __global__ void k(int* x) { *x = VALUE; }'}
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return Source(str(directory / "k.cu"))


def read_cubin(source):
    return compile_source(source, "sm_80").path.read_bytes()


@pytest.mark.usefixtures("source")
@pytest.mark.parametrize(
    ("preamble", "header", "options"),
    [
        ('#include "nested/outer.h"', "root/value.h", ""),
        ("#include <value.h>", "other/value.h", "-Iother"),
        ("#include <value.h>", "other/value.h", "--include-path=other"),
        ('#define HEADER "value.h"\n#include HEADER', "root/value.h", ""),
        ("", "other/value.h", "--pre-include=other/value.h"),
    ],
)
def test_edit_to_any_header_causes_one_compile(tmp_path, monkeypatch, preamble, header, options):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TCBENCH_NVRTC_OPTIONS", options)
    headers = {"nested/outer.h": '#include "value.h"', f"../{header}": "#define VALUE 1"}
    kernel = write_kernel(tmp_path / "root", preamble, headers)
    original = read_cubin(kernel)
    Path(header).write_text("#define VALUE 2")
    edited = read_cubin(kernel)
    assert edited != original
    monkeypatch.delattr(compiler, "_run_compiler")
    assert read_cubin(kernel) == edited


@pytest.mark.usefixtures("source")
def test_checkouts_with_different_computed_includes_share_no_entry(tmp_path):
    preamble = '#define HEADER "value.h"\n#include HEADER'
    kernels = [
        write_kernel(tmp_path / value, preamble, {"value.h": f"#define VALUE {value}"}) for value in "12"
    ]
    assert read_cubin(kernels[0]) != read_cubin(kernels[1])


@pytest.mark.usefixtures("source")
def test_edited_or_shadowed_toolkit_header_is_a_miss(tmp_path, monkeypatch):
    root = tmp_path / "toolkit"
    headers = {"../toolkit/library/outer.h": "#include <library/value.h>"}
    headers["../toolkit/library/value.h"] = "#define VALUE 1"
    kernel = write_kernel(tmp_path / "root", "#include <library/outer.h>", headers)
    replacement = toolkit.find_toolkit()._replace(include_directories=[root], header_roots=[f"{root}/"])
    for module in (compiler, toolkit):
        monkeypatch.setattr(module, "find_toolkit", lambda: replacement)
    monkeypatch.setattr(toolkit, "_hash_header", toolkit._hash_header.__wrapped__)  # as in a new process
    cubins = [read_cubin(kernel)]
    (root / "library/value.h").write_text("#define VALUE 2")
    cubins.append(read_cubin(kernel))
    write_kernel(tmp_path / "root", "#include <library/outer.h>", {"library/value.h": "#define VALUE 3"})
    cubins.append(read_cubin(kernel))
    assert len(set(cubins)) == 3


def test_edit_during_a_compile_is_not_cached_under_the_old_content(source, tmp_path, monkeypatch):
    header, run_compiler = tmp_path / "inner.cuh", compiler._run_compiler
    original_text = header.read_text()

    def edit_and_compile(*arguments):
        header.write_text("constexpr int INNER = 2;")
        return run_compiler(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(compiler, "_run_compiler", edit_and_compile)
        edited = read_cubin(source)
    header.write_text(original_text)
    assert read_cubin(source) != edited


def test_read_only_cache_serves_hits_and_reports_a_miss(source, tmp_path):
    cubin = compile_source(source, "sm_80").path
    script = f"""
from tcbench.common.errors import MachineError
from tcbench.cuda.compiler import Source, compile_source
from tcbench.families.reductions.cub import _create_source_directory

print(compile_source({source!r}, "sm_80").path)
for write_to_cache in (lambda: compile_source({source!r}, "sm_75"), _create_source_directory):
    try:
        write_to_cache()
    except MachineError as error:
        print(error)
"""
    cubin.parent.chmod(0o555)
    hit, *errors = run_without_permission_override([sys.executable, "-c", script]).stdout.splitlines()
    assert hit == str(cubin)
    assert ["(Permission denied): set TCBENCH_CACHE_DIR" in error for error in errors] == [True, True]


def test_runs_at_once_agree(source):
    script = (
        f"from tcbench.cuda.compiler import *; print(compile_source({source!r}, 'sm_80').path.read_bytes())"
    )
    runs = [
        subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(3)
    ]
    assert {run.communicate()[0].strip() for run in runs} == {
        str(compile_source(source, "sm_80").path.read_bytes())
    }


def test_an_error_names_the_file_and_line(source):
    with pytest.raises(CompileError, match=r'k\.cu\(2\): error: identifier "N" is undefined'):
        compile_source(Source(source.file), "sm_80")
