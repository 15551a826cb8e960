import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcbench.reporting.append_file import AppendFile


def open_json_list(path):
    return closing(AppendFile(path, b"[0", b"]"))


def test_file_is_valid_after_each_entry_and_unmodified_before_the_first(tmp_path):
    path = tmp_path / "list.json"
    path.write_text("old")
    with open_json_list(path) as file:
        file.replace_head(b"[0")
        assert path.read_text() == "old"
        for number in range(1, 12):
            file.append(b",%d" % number)
            assert json.loads(path.read_text()) == list(range(number + 1))
        file.replace_head(b"[-1,0")
    assert json.loads(path.read_text()) == list(range(-1, 12))
    backup = tmp_path / "list.json.~1~"
    assert (sorted(tmp_path.iterdir()), backup.read_text()) == ([path, backup], "old")


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.booleans(), st.text("ab", max_size=30)), max_size=12))
def test_head_and_body_grow_in_any_order(tmp_path_factory, steps):
    path, head, body = tmp_path_factory.mktemp("grown") / "lists.json", [0], [0]
    with closing(AppendFile(path, b"[[0],[0", b"]]", closing_size=4)) as file:
        for is_for_head, text in steps:
            (head if is_for_head else body).append(text)
            (file.extend_head if is_for_head else file.append)(f',"{text}"'.encode())
            assert json.loads(path.read_text()) == [head, body] if body[1:] else not path.exists()
        file.replace_head(b"[[],[0")
    assert not body[1:] or json.loads(path.read_text()) == [[], body]


def test_symbolic_link_and_permissions_are_preserved(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch()
    target.chmod(0o640)
    link.symlink_to(target)
    with open_json_list(link) as file:
        file.append(b",1")
        file.append(b",2")
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "[0,1,2]", 0o640)


def test_append_works_without_hard_links(tmp_path, monkeypatch):
    def raise_permission_error(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", raise_permission_error)
    with open_json_list(tmp_path / "list.json") as file:
        for number in (1, 2, 3):
            file.append(b",%d" % number)
    assert (tmp_path / "list.json").read_text() == "[0,1,2,3]"


@pytest.mark.parametrize(("head_bytes", "max_write_amplification"), [(0, 2.1), (100, 6.5)])
def test_write_amplification_is_bounded(tmp_path, head_bytes, max_write_amplification):
    def read_bytes_written():
        return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])

    if not Path("/proc/self/io").exists():
        pytest.skip("this kernel does not count writes")
    with open_json_list(tmp_path / "list.json") as file:
        before = read_bytes_written()
        for _ in range(200):
            file.append(b" " * 1000)
            file.extend_head(b" " * head_bytes)
        assert read_bytes_written() - before < max_write_amplification * 200 * 1000


WRITER_SCRIPT = """
import itertools, pathlib, resource, sys
from tcbench.reporting.append_file import AppendFile

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
file = AppendFile(pathlib.Path(sys.argv[1]), b"[0", b"]")
for number in itertools.count(1):
    file.append(b",%d" % number + b" " * 5000)
    print(number, flush=True)
"""


def start_writer(path, size_limit):
    command = [sys.executable, "-c", WRITER_SCRIPT, path, str(size_limit)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("entry_count", [1, 2, 7, 40, 101])
def test_kill_loses_no_finished_entry(tmp_path, entry_count):
    with start_writer(tmp_path / "list.json", size_limit=10**8) as writer:
        finished = [writer.stdout.readline() for _ in range(entry_count)]
        writer.kill()
        finished += writer.stdout.readlines()
    numbers = json.loads((tmp_path / "list.json").read_text())
    assert numbers == list(range(len(numbers)))
    assert numbers[-1] >= len(finished)


def test_failed_write_loses_no_finished_entry(tmp_path):
    with start_writer(tmp_path / "list.json", size_limit=18_000) as writer:
        _, errors = writer.communicate()
    assert "File too large" in errors
    assert json.loads((tmp_path / "list.json").read_text()) == [0, 1, 2, 3]
