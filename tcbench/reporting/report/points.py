"""Data points: each case of each run, with its name parsed into the fields that charts group by."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tcbench.reporting.format import collapse_lines
from tcbench.reporting.recorded_case import RecordedCase
from tcbench.reporting.result_files import Run

_ARGUMENT = re.compile(r"(?:([^:]+):)?(-?\d{1,18})")
_CLOCK_TAGS = ("manual_time", "real_time", "process_time")


@dataclass(frozen=True)
class Point:
    """`counters` has only the values that a logarithmic axis can show."""

    run: str
    case: RecordedCase
    family: str
    implementation: str
    tags: tuple[str, ...]
    arguments: Mapping[str, int]
    counters: Mapping[str, float]

    @property
    def problem(self) -> tuple[object, ...]:
        return (self.family, *self.tags, *self.arguments.items())

    @property
    def teraflops(self) -> float:
        return self.counters["FLOPS"] / 1e12

    @property
    def intensity(self) -> float:
        """The arithmetic intensity, in operations per byte."""
        return self.counters["FLOPS"] / self.counters["bytes_per_second"]


def label_runs(runs: Sequence[Run]) -> dict[str, Run]:
    """Labels the runs by the first property that is unique: GPU, file name, path or position in `runs`."""
    for labels in (
        [str(run.context.get("gpu", "none")) for run in runs],
        [run.path.absolute().name.removesuffix(".json") for run in runs],
        [str(run.path) for run in runs],
        [f"{number}: {run.path}" for number, run in enumerate(runs, start=1)],
    ):
        by_label = dict(zip(map(collapse_lines, labels), runs, strict=True))
        if len(by_label) == len(runs) and "none" not in by_label:
            break
    return by_label


def list_points(runs: Mapping[str, Run], matches: Callable[[str], bool]) -> list[Point]:
    return [
        _parse_point(label, case)
        for label, run in runs.items()
        for case in run.cases.values()
        if matches(case.name)
    ]


def _parse_point(run: str, case: RecordedCase) -> Point:
    family, *parts = collapse_lines(case.name).split("/")
    tags = []
    arguments: dict[str, int] = {}
    for part in parts:
        if argument := _ARGUMENT.fullmatch(part):
            arguments[argument[1] or f"argument {len(arguments) + 1}"] = int(argument[2])
        elif part not in _CLOCK_TAGS:
            tags.append(part)
    implementation, *tags = tags or [family]
    counters = {name: value for name, value in case.counters.items() if 1e-30 < value < 1e30}
    return Point(run, case, family, implementation, tuple(tags), arguments, counters)
