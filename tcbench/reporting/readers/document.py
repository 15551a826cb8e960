"""The result of every reader: a context, and Google Benchmark's rows grouped by case."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tcbench.common.errors import UsageError
from tcbench.reporting.context import SKIPPED_PREFIX
from tcbench.reporting.recorded_case import get_aggregate_name, get_case_name, is_complexity_fit
from tcbench.reporting.rows import Row


@dataclass(frozen=True)
class Document:
    """The output of one process. `rows` maps each case name to its rows."""

    context: dict[str, Any]
    rows: dict[str, list[Row]]

    @property
    def skipped(self) -> dict[str, str]:
        keys = (key for key in self.context if key.startswith(SKIPPED_PREFIX))
        return {key.removeprefix(SKIPPED_PREFIX): str(self.context[key]) for key in keys}


def build_document(context: dict[str, Any], rows: Iterable[Any]) -> Document:
    """Benchmarks that share a name become `name #1`, `name #2`, in order of registration."""
    groups: dict[str, dict[tuple[int, int], list[Row]]] = defaultdict(lambda: defaultdict(list))
    for number, row in enumerate(rows, start=1):
        if not (name := get_case_name(row)):
            raise UsageError(f"row {number} of benchmarks has no name")
        if not is_complexity_fit(row):
            indices = _get_index(row, "family_index"), _get_index(row, "per_family_instance_index")
            groups[name][indices].append(row)
    cases: dict[str, list[Row]] = {}
    for name, by_indices in groups.items():
        # Random interleaving reorders the rows, but not the indices.
        benchmarks = [
            benchmark for key in sorted(by_indices) for benchmark in _split_benchmarks(by_indices[key])
        ]
        for number, benchmark in enumerate(benchmarks, start=1):
            unique_name = f"{name} #{number}" if len(benchmarks) > 1 else name
            if cases.setdefault(unique_name, benchmark) is not benchmark:
                raise UsageError(f"several benchmarks are named {unique_name!r}")
    return Document(context, cases)


def _get_index(row: Row, key: str) -> int:
    """Returns -1 if `row` has no integer at `key`."""
    return index if isinstance(index := row.get(key), int) else -1


def _split_benchmarks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """CSV and older JSON have no family index: there, a benchmark ends where the row sequence restarts."""
    benchmark: list[Row] = []
    aggregate_names: set[str] = set()
    repetition_indices: set[int] = set()
    for row in rows:
        aggregate_name, index = get_aggregate_name(row), _get_index(row, "repetition_index")
        if aggregate_name:
            is_restart = aggregate_name in aggregate_names
        else:
            is_restart = index in repetition_indices and (index >= 0 or bool(aggregate_names))
        if is_restart:
            yield benchmark
            benchmark, aggregate_names, repetition_indices = [], set(), set()
        benchmark.append(row)
        if aggregate_name:
            aggregate_names.add(aggregate_name)
        else:
            repetition_indices.add(index)
    yield benchmark
