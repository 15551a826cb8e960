"""Runs the command line in a subprocess, on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.paths import REPOSITORY

COMMAND = [sys.executable, "-m", "tcbench"]
SMALL_RUN = ["--shape=2x2x2", "--no-baseline", "--benchmark_dry_run"]


def enter_directory(directory, monkeypatch):
    monkeypatch.chdir(directory)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY), prepend=os.pathsep)


def run_tcbench(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=False, **options)


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
