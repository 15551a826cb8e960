import subprocess
import sys

from tests.support.paths import REPOSITORY


def run_scoreboard(*arguments):
    command = [sys.executable, "bench/scoreboard.py", "results/h100", *arguments]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)


def test_docs_contain_every_scoreboard_value():
    process = run_scoreboard()
    assert process.returncode == 0, process.stderr
    _, _, *lines = process.stdout.splitlines()
    assert len(lines) > 50
    documented_rows = (REPOSITORY / "docs/performance.md").read_text().splitlines()
    for line in lines:
        label, _, value, _ = (cell.strip() for cell in line.split("|")[1:-1])
        prefix = f"| {label.removesuffix(', worst case')} |"
        assert any(row.startswith(prefix) and f"| {value} |" in row for row in documented_rows), line


def test_results_from_another_gpu_are_rejected():
    process = run_scoreboard("--gpu", "A100")
    assert process.returncode == 2
    assert "the targets are for the A100" in process.stderr
    assert "met" not in process.stdout
