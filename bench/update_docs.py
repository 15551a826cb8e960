"""Rewrites the tables of docs/performance.md from the files under results/: `python -m bench.update_docs`.

A comment such as `<!-- h100: gemv gate -->` names a results directory and scoreboard sections, or one of
`environment` and `losses`. The text from there to `<!-- end -->` is generated.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, override

from bench import scoreboard
from tcbench.reporting.result_files import Run

ROOT = Path(__file__).parent.parent
PAGE_PATH = ROOT / "docs/performance.md"

_LINE_WIDTH = 120
_FIRST_CHECKED_RELEASE = (0, 4)  # the first that checks every timed call
_LOSS_THRESHOLD = 0.97  # cards of one model differ by about 3%
_ENVIRONMENT_KEYS = {
    "GPU": "gpu",
    "CPU cores": "num_cpus",
    "Driver": "driver",
    "cuBLAS": "nvidia-cublas_version",
    "cuDNN": "nvidia-cudnn-cu13_version",
    "cuda-cccl": "cuda-cccl_version",
    "PyTorch": "torch_version",
}
_LOSS_LABELS_BY_RUN = {
    "classes": "The named fp16 suites",
    "precisions": "`large` in other precisions",
    "beta": "`--beta 1`",
    "deepbench": "DeepBench",
    "random": "`random`, `random_fp32`",
    "tiny": "`random_tiny`",
    "long-k": "`random_long_k`",
    "gemv": "`gemv`",
    "segments": "`sums`, `scans`",
    "other-segments": "`odd_segments`, `small_arrays`",
    "resnet50": "`resnet50`",
}


class _TrackedResults(scoreboard.Results):
    """Records the context of each file that is read."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory, directory.name.upper())
        self.contexts: dict[str, Mapping[str, Any]] = {}

    @override
    def _load_run(self, name: str) -> Run:
        run = super()._load_run(name)
        self.contexts[name] = run.context
        return run

    @override
    def load_measurements(self, name: str) -> Any:
        measurements = super().load_measurements(name)
        if name != "wall-times":  # a wall time has the release of its run's file
            self.contexts[name] = measurements
        return measurements


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    header_line, *lines = (f"| {' | '.join(map(str, cells))} |" for cells in (header, *rows))
    return "\n".join([header_line, "|---" * len(header) + "|", *lines])


def _format_scores(lines: Sequence[scoreboard.Line]) -> Iterator[str]:
    """Yields a table of the classes that have a mean and a worst case, then one of the other lines."""
    values = {line.label: line.format_number(line.value) for line in lines}
    labels = [label for label in values if label + scoreboard.WORST_SUFFIX in values]
    classes = [(label, values.pop(label), values.pop(label + scoreboard.WORST_SUFFIX)) for label in labels]
    if classes:
        yield _format_table(("Class", "Mean speed-up", "Worst"), classes)
    if values:
        yield _format_table(("Measurement", "Value"), values.items())


def _format_losses(results: scoreboard.Results) -> str:
    counters_by_label = {
        label: {name: case.counters for name, case in results.load_run(run_name).cases.items()}
        for run_name, label in _LOSS_LABELS_BY_RUN.items()
    } | {"`wide`": results.load_measurements("wide")["cases"]}
    rows = []
    for label, counters in counters_by_label.items():
        speedups = {name: values["speedup"] for name, values in counters.items() if "/tcbench/" in name}
        if loss_count := sum(speedup < _LOSS_THRESHOLD for speedup in speedups.values()):
            worst, name = min((speedup, name) for name, speedup in speedups.items())
            problem = name.replace("/tcbench/", "/").removesuffix("/manual_time")
            rows.append((label, f"{loss_count} of {len(speedups)}", f"{worst:.3f}×", f"`{problem}`"))
    return _format_table(("Suite", f"Cases below {_LOSS_THRESHOLD}×", "Worst", "Worst problem"), rows)


def _format_environment(results: scoreboard.Results) -> str:
    """Lists every distinct value, since the files may come from several environments."""
    contexts = [results.load_run(name).context for name in _LOSS_LABELS_BY_RUN]
    values = [
        ", ".join(sorted({str(context[key]) for context in contexts if key in context}))
        for key in _ENVIRONMENT_KEYS.values()
    ]
    return _format_table(list(_ENVIRONMENT_KEYS), [values])


def format_provenance(contexts: Mapping[str, Mapping[str, Any]]) -> str:
    """Returns sentences that name the release of each result file. `contexts` is keyed by file stem."""
    names_by_release: dict[str, list[str]] = {}
    for name, context in sorted(contexts.items()):
        release = context.get("library_version", "").removeprefix("tcbench ")
        names_by_release.setdefault(release, []).append(f"`{name}.json`")
    sentences = []
    for release, names in sorted(names_by_release.items(), reverse=True):
        if not release:
            source = "Release not recorded"
        elif tuple(map(int, release.split(".")[:2])) < _FIRST_CHECKED_RELEASE:
            source = f"Measured by release {release}, before every timed call was checked"
        else:
            source = f"Measured by release {release}"
        sentences.append(f"{source}: {', '.join(names)}.")
    return textwrap.fill(" ".join(sentences), _LINE_WIDTH, break_on_hyphens=False)


def _format_block(match: re.Match[str]) -> str:
    comment, directory, section_names = match.groups()
    results = _TrackedResults(ROOT / "results" / directory)
    if section_names == "environment":
        paragraphs = [_format_environment(results)]
    elif section_names == "losses":
        paragraphs = [_format_losses(results), format_provenance(results.contexts)]
    else:
        lines = [line for name in section_names.split() for line in scoreboard.SECTIONS[name](results)]
        paragraphs = [*_format_scores(lines), format_provenance(results.contexts)]
    return "\n".join([comment, "\n\n".join(paragraphs), "<!-- end -->"])


def update_tables(text: str) -> str:
    return re.sub(r"(<!-- (\w+): ([\w ]+) -->)\n.*?<!-- end -->", _format_block, text, flags=re.DOTALL)


if __name__ == "__main__":
    PAGE_PATH.write_text(update_tables(PAGE_PATH.read_text()))
