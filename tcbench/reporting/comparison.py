"""The regression gate: compares two runs and assigns a verdict to each case."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import geometric_mean
from typing import Literal

from tcbench.common.errors import UsageError
from tcbench.reporting.ratios import ASSUMED_SPREAD, Ratio, estimate_ratio, has_spread, is_large_increase
from tcbench.reporting.recorded_case import RecordedCase, Statistic
from tcbench.reporting.result_files import BUILD_TYPE, Run, describe_condition_differences
from tcbench.reporting.rows import ACTIVE_SECONDS, LAUNCHES

# The gap between two launches is stable within a process, but differs by up to this much between processes.
_GAP_NOISE_SECONDS = 0.5e-6


class Verdict(StrEnum):
    """In order of increasing severity."""

    SAME = "same"
    ADDED = "added"
    UNJUDGED = "unjudged"
    FIXED = "fixed"
    FASTER = "faster"
    UNSURE = "unsure"
    STILL_FAILING = "still failing"
    MISSING = "missing"
    ERROR = "error"
    SLOWER = "slower"

    @property
    def is_failure(self) -> bool:
        return self in (Verdict.MISSING, Verdict.ERROR, Verdict.SLOWER)


@dataclass(frozen=True)
class Gate:
    """The default `threshold` is between the run-to-run noise (2%) and the slowdown to detect (5%)."""

    threshold: float = 0.03
    noise: float = 0.02
    on: Literal["time", "speedup"] = "time"
    across: bool = False


@dataclass(frozen=True)
class Change:
    """`old` and `new` are seconds or speed-ups. In both cases, a `ratio` above 1 is a slowdown."""

    name: str
    verdict: Verdict
    old: float | None = None
    new: float | None = None
    ratio: Ratio | None = None
    reason: str = ""


@dataclass(frozen=True)
class Comparison:
    gate: Gate
    changes: Sequence[Change]
    notes: Sequence[str]

    @property
    def passed(self) -> bool:
        return not any(change.verdict.is_failure for change in self.changes)

    @property
    def counts(self) -> dict[Verdict, int]:
        """The number of cases per verdict, in order of decreasing severity."""
        counts = Counter(change.verdict for change in self.changes)
        return {verdict: counts[verdict] for verdict in reversed(Verdict) if counts[verdict]}

    @property
    def mean_ratio(self) -> float | None:
        """The geometric mean over cases measured in both runs, so a missing case is not an improvement."""
        ratios = [change.ratio.value for change in self.changes if change.ratio]
        return geometric_mean(ratios) if ratios else None


def compare_runs(old: Run, new: Run, gate: Gate, matches: Callable[[str], bool] = bool) -> Comparison:
    """Compares the cases whose names satisfy `matches`. Raises `UsageError` for incomparable runs."""
    notes = [*old.notes, *new.notes]
    if differences := describe_condition_differences(old, new):
        if not gate.across:
            raise UsageError(
                f"{old.path} and {new.path} differ in {differences}; pass --across to compare them"
            )
        notes.append(f"the runs differ in {differences}")
    if differences := describe_condition_differences(old, new, [BUILD_TYPE]):
        notes.append(f"the runs differ in {differences}")
    names = list(filter(matches, {**old.cases, **new.cases}))
    shared_names = [
        name for name in names if name in old.cases and (name in new.cases or name in new.skipped)
    ]
    if not shared_names:
        subject = "no case" if matches is bool else "no case that matches the filter"
        raise UsageError(f"{old.path} and {new.path} share {subject}")
    if gate.on == "speedup" and not any(_get_statistic(old.cases[name], gate) for name in shared_names):
        raise UsageError(f"{old.path} has no speedup to compare: its cases ran without a baseline")
    changes = [_compare_case(name, old, new, gate) for name in names]
    statistic_pairs = (
        [_get_statistic(run.cases[change.name], gate) for run in (old, new)]
        for change in changes
        if change.ratio
    )
    if unrepeated_count := sum(
        any(statistic and not has_spread(statistic) for statistic in pair) for pair in statistic_pairs
    ):
        notes.append(
            f"a spread of {ASSUMED_SPREAD:.0%} is assumed for {unrepeated_count} cases without repetitions"
        )
    return Comparison(gate, changes + _list_missing_shards(old, new), list(dict.fromkeys(notes)))


def _list_missing_shards(old: Run, new: Run) -> list[Change]:
    if "shard" in old.context and old.context["shard"] == new.context.get("shard"):
        return []  # both files are the same shard
    return [
        Change(run.missing_shards, Verdict.MISSING, reason=f"not in the {side} run, {run.path}")
        for side, run in (("old", old), ("new", new))
        if run.missing_shards
    ]


def _compare_case(name: str, old: Run, new: Run, gate: Gate) -> Change:
    old_case, new_case = old.cases.get(name), new.cases.get(name)
    old_statistic, new_statistic = _get_statistic(old_case, gate), _get_statistic(new_case, gate)
    ratio, reason = None, ""
    if new_case is None:
        verdict = Verdict.MISSING
        reason = f"skipped: {new.skipped[name]}" if name in new.skipped else "not in the new run"
    elif new_case.failure:
        verdict, reason = (
            Verdict.STILL_FAILING if old_case and old_case.failure else Verdict.ERROR,
            new_case.failure,
        )
    elif old_case is None or old_case.failure:
        verdict, reason = (Verdict.FIXED, f"old run: {old_case.failure}") if old_case else (Verdict.ADDED, "")
    elif old_statistic is None:
        verdict, reason = Verdict.UNJUDGED, "no speedup in the old run"
    elif new_statistic is None:
        verdict, reason = Verdict.MISSING, "no speedup in the new run"
    else:
        noise = math.hypot(gate.noise, max(_compute_gap_noise(old_case), _compute_gap_noise(new_case)))
        # A speed-up is inversely proportional to the time, and also depends on the baseline's median.
        numerator, denominator = (
            (new_statistic, old_statistic) if gate.on == "time" else (old_statistic, new_statistic)
        )
        ratio, verdict, reason = _evaluate_ratio(numerator, denominator, noise, gate)
        if slowdown := _describe_active_slowdown(old_case, new_case, verdict, gate):
            verdict, reason = Verdict.SLOWER, slowdown
    return Change(
        name,
        verdict,
        old_statistic.median if old_statistic else None,
        new_statistic.median if new_statistic else None,
        ratio,
        reason,
    )


def _evaluate_ratio(
    numerator: Statistic, denominator: Statistic, noise: float, gate: Gate
) -> tuple[Ratio, Verdict, str]:
    ratio = estimate_ratio(numerator, denominator, noise, median_count=1 if gate.on == "time" else 2)
    verdict = _classify_ratio(ratio, gate.threshold)
    if verdict is Verdict.UNSURE:
        for large_verdict, pair in (
            (Verdict.SLOWER, (numerator, denominator)),
            (Verdict.FASTER, (denominator, numerator)),
        ):
            if is_large_increase(*pair, noise):
                return (
                    ratio,
                    large_verdict,
                    "the repetitions are noisy, but the change is too large to be noise",
                )
    return ratio, verdict, ""


def _describe_active_slowdown(
    old: RecordedCase, new: RecordedCase, total_verdict: Verdict, gate: Gate
) -> str:
    """Compares the times excluding the noisy gaps between launches. Returns "" unless `new` is slower."""
    old_active, new_active = (case.statistics.get(ACTIVE_SECONDS) for case in (old, new))
    if gate.on != "time" or not (old_active and new_active and min(old_active.median, new_active.median) > 0):
        return ""
    # Without fewer launches, a lower total time within the gap noise does not show an improvement.
    has_fewer_launches = new.counters.get(LAUNCHES, 1) < old.counters.get(LAUNCHES, 1)
    if total_verdict in (Verdict.SLOWER, Verdict.FASTER) or (
        has_fewer_launches and new.seconds < old.seconds
    ):
        return ""
    ratio, verdict, _ = _evaluate_ratio(new_active, old_active, gate.noise, gate)
    if verdict is not Verdict.SLOWER:
        return ""
    return f"{ACTIVE_SECONDS} has a ratio of {ratio.value:.3f} ({ratio.low:.3f} to {ratio.high:.3f})"


def _compute_gap_noise(case: RecordedCase) -> float:
    return _GAP_NOISE_SECONDS / case.seconds if case.counters.get(LAUNCHES, 1) > 1 else 0.0


def _get_statistic(case: RecordedCase | None, gate: Gate) -> Statistic | None:
    statistic = case.statistics.get("seconds" if gate.on == "time" else "speedup") if case else None
    return statistic if statistic and statistic.median > 0 else None


def _classify_ratio(ratio: Ratio, threshold: float) -> Verdict:
    if ratio.value > 1 + threshold:
        return Verdict.SLOWER if ratio.low > 1 else Verdict.UNSURE
    if ratio.value < 1 / (1 + threshold):
        return Verdict.FASTER if ratio.high < 1 else Verdict.UNSURE
    return Verdict.SAME
