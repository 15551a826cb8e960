"""Converts a case's rows in a result file to statistics."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from tcbench.common.errors import UsageError
from tcbench.reporting.rows import ACTIVE_SECONDS, AGGREGATES, COUNTERS, LAUNCHES, UNITS_PER_SECOND, Row

_MAX_VALUE = 1e100  # exceeds any real measurement, and its square does not overflow
_AGGREGATE_SUFFIX = re.compile(f"_({'|'.join(AGGREGATES)})$")


@dataclass(frozen=True)
class Statistic:
    """A metric over `count` repetitions. Aggregate-only files give no `values`, but may give a `stddev`."""

    median: float
    count: int = 1
    values: Sequence[float] = ()
    stddev: float | None = None


@dataclass(frozen=True)
class RecordedCase:
    """`statistics` has "seconds" and each recorded counter, or is empty if `failure` has an error message."""

    name: str
    statistics: Mapping[str, Statistic] = field(default_factory=dict)
    label: str = ""
    failure: str = ""

    @property
    def seconds(self) -> float:
        """The median of `real_time`."""
        return self.statistics["seconds"].median

    @property
    def counters(self) -> dict[str, float]:
        """The median of each counter."""
        return {name: statistic.median for name, statistic in self.statistics.items() if name != "seconds"}


def get_case_name(row: Any) -> str:
    """Returns the name of the case that `row` belongs to, or "" if `row` is not a valid row."""
    name = (row.get("run_name") or row.get("name")) if isinstance(row, dict) else None
    if not isinstance(name, str):
        return ""
    if "run_name" not in row and get_aggregate_name(row):
        return name.removesuffix(f"_{get_aggregate_name(row)}")
    return name


def parse_case(name: str, rows: Sequence[Row]) -> RecordedCase:
    if failed_row := next((row for row in rows if row.get("error_occurred") is True), None):
        return RecordedCase(name, failure=str(failed_row.get("error_message") or "an error occurred"))
    repetitions = [row for row in rows if not get_aggregate_name(row)]
    aggregates = {} if repetitions else {get_aggregate_name(row): row for row in rows}
    if not (repetitions or aggregates.keys() & {"median", "mean"}):
        return RecordedCase(name, failure="the case has no repetitions, median or mean")
    statistics = {}
    for key in ("seconds", *COUNTERS, LAUNCHES, ACTIVE_SECONDS):
        if (
            statistic := _summarize_repetitions(repetitions, key)
            if repetitions
            else _summarize_aggregates(aggregates, key)
        ):
            statistics[key] = statistic
    if "seconds" not in statistics or statistics["seconds"].median < 1 / _MAX_VALUE:
        return RecordedCase(name, failure="real_time is not a positive number")
    return RecordedCase(name, statistics, str(rows[0].get("label") or ""))


def is_complexity_fit(row: Row) -> bool:
    """A fit describes a family and has no `real_time`. A user counter can also be named `big_o` or `rms`."""
    return "real_time" not in row and ("big_o" in row or "rms" in row)


def get_aggregate_name(row: Row) -> str:
    """Before version 1.5, Google Benchmark marked an aggregate only by a name suffix."""
    if row.get("run_type") == "iteration":
        return ""
    if aggregate := row.get("aggregate_name"):
        return str(aggregate)
    suffix = _AGGREGATE_SUFFIX.search(str(row.get("name")))
    return suffix[1] if suffix else ""


def _summarize_repetitions(rows: Sequence[Row], key: str) -> Statistic | None:
    values = [value for row in rows if (value := _read_value(row, key)) is not None]
    return Statistic(median(values), len(values), values) if len(values) == len(rows) else None


def _summarize_aggregates(rows: Mapping[str, Row], key: str) -> Statistic | None:
    central_row = rows.get("median") or rows["mean"]
    if (value := _read_value(central_row, key)) is None:
        return None
    count = _parse_number(central_row.get("repetitions")) or _parse_number(central_row.get("iterations")) or 1
    return Statistic(value, int(count), stddev=_read_value(rows["stddev"], key) if "stddev" in rows else None)


def _read_value(row: Row, key: str) -> float | None:
    if key != "seconds":
        return _parse_number(row.get(key))
    time, unit = row.get("real_time"), row.get("time_unit")
    if type(time) not in (float, int):
        raise UsageError(f"real_time must be a number, got {time!r:.40}")
    if not isinstance(unit, str) or unit not in UNITS_PER_SECOND:
        raise UsageError(f"time_unit must be one of {', '.join(UNITS_PER_SECOND)}, got {unit!r:.40}")
    return None if (number := _parse_number(time)) is None else number / UNITS_PER_SECOND[unit]


def _parse_number(value: Any) -> float | None:
    """Returns None unless `value` is a number in [0, `_MAX_VALUE`), so also for NaN and infinity."""
    return float(value) if type(value) in (float, int) and 0 <= value < _MAX_VALUE else None
