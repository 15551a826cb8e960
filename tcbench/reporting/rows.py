"""Converts a result to Google Benchmark's rows: one per repetition, then the aggregates."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import mean, median, stdev
from typing import Any

from tcbench.core.result import Repetition, Result

type Row = dict[str, Any]

UNITS_PER_SECOND = {"ns": 1e9, "us": 1e6, "ms": 1e3, "s": 1.0}
COUNTERS = ("FLOPS", "bytes_per_second", "error", "items_per_second", "roofline", "sm_clock_mhz", "speedup")
LAUNCHES = "launches"  # JSON only
ACTIVE_SECONDS = "active_seconds"  # JSON only, if launches > 1: the time without the gaps between launches


def compute_variation(values: Sequence[float]) -> float:
    """Returns the coefficient of variation: the sample standard deviation divided by the mean."""
    return stdev(values) / mean(values) if mean(values) else 0.0


AGGREGATES: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": mean,
    "median": median,
    "stddev": stdev,
    "cv": compute_variation,
}


class RowBuilder:
    """Builds the rows of one file or stream, and assigns their family and instance indices."""

    def __init__(self, repetitions: int, time_unit: str = "us", aggregates_only: bool = False) -> None:
        self._repetitions = repetitions
        self._time_unit = time_unit
        self._aggregates_only = aggregates_only
        self._instance_counts: Counter[tuple[str, ...]] = Counter()

    def register_existing_cases(self, names: Iterable[str]) -> None:
        """Continues the indices after the cases `names`, which the file already contains."""
        self._instance_counts.update(tuple(name.split("/")[:2]) for name in names)

    def build_rows(self, result: Result) -> list[Row]:
        """A skipped case has no rows, because other tools would read its zero time as a speed-up."""
        if result.status == "skipped":
            return []
        identity = self._assign_identity(result)
        if result.status == "error":
            failure = {"error_occurred": True, "error_message": result.message, "iterations": 0}
            failure |= self._build_measurement_fields({"real_time": 0.0, "cpu_time": 0.0})
            return [
                self._build_iteration_row(identity, index) | failure for index in range(self._repetitions)
            ]

        samples = [self._build_sample(result, repetition) for repetition in result.repetitions]
        rows = []
        if len(samples) == 1 or not self._aggregates_only:
            for index, (repetition, sample) in enumerate(zip(result.repetitions, samples, strict=True)):
                iterations = {"iterations": repetition.iterations}
                rows.append(
                    self._build_iteration_row(identity, index)
                    | iterations
                    | self._build_measurement_fields(sample)
                )
        if len(samples) > 1:
            rows += [self._build_aggregate_row(identity, name, samples) for name in AGGREGATES]
        throttled = f"throttled: {', '.join(result.throttle_reasons)}" if result.throttle_reasons else ""
        label = "; ".join(filter(None, (result.label, throttled)))
        return [row | {"label": label} for row in rows] if label else rows

    def _assign_identity(self, result: Result) -> Row:
        family = (result.case.problem.family, result.case.implementation.name)
        self._instance_counts[family] += 1
        return {
            "name": result.name,
            "family_index": list(self._instance_counts).index(family),
            "per_family_instance_index": self._instance_counts[family] - 1,
            "run_name": result.name,
        }

    def _build_iteration_row(self, identity: Row, index: int) -> Row:
        return identity | {
            "run_type": "iteration",
            "repetitions": self._repetitions,
            "repetition_index": index,
            "threads": 1,
        }

    def _build_aggregate_row(self, identity: Row, name: str, samples: Sequence[Mapping[str, float]]) -> Row:
        shared_keys = set(samples[0]).intersection(*samples)
        values = {key: AGGREGATES[name]([sample[key] for sample in samples]) for key in shared_keys}
        return identity | {
            "name": f"{identity['name']}_{name}",
            "run_type": "aggregate",
            "repetitions": self._repetitions,
            "threads": 1,
            "aggregate_name": name,
            "aggregate_unit": "percentage" if name == "cv" else "time",
            "iterations": len(samples),
            **self._build_measurement_fields(values),
        }

    def _build_sample(self, result: Result, repetition: Repetition) -> dict[str, float]:
        scale = UNITS_PER_SECOND[self._time_unit]
        values = {
            "real_time": repetition.seconds * scale,
            "cpu_time": repetition.host_seconds * scale,
            LAUNCHES: repetition.launches,
            ACTIVE_SECONDS: repetition.active_seconds,
            "sm_clock_mhz": repetition.sm_clock_mhz,
            **result.compute_counters(repetition.seconds),
        }
        # Strict JSON has no NaN or infinity.
        return {
            key: float(value) for key, value in values.items() if value is not None and math.isfinite(value)
        }

    def _build_measurement_fields(self, values: Mapping[str, float]) -> Row:
        """Returns the times, their unit and the counters, in Google Benchmark's order."""
        times = {"real_time": values["real_time"], "cpu_time": values["cpu_time"]}
        return times | {"time_unit": self._time_unit} | dict(sorted(values.items()))
