"""The default gate's false positive and false negative rates, on seeded simulations and two H100 runs."""

import random
from itertools import permutations
from pathlib import Path
from statistics import median

import pytest

from tcbench.reporting.comparison import Gate, Verdict, compare_runs
from tcbench.reporting.recorded_case import RecordedCase, Statistic
from tcbench.reporting.result_files import Run, read_run
from tcbench.reporting.rows import ACTIVE_SECONDS, LAUNCHES
from tests.support.paths import REPOSITORY

CASE_COUNT = 4000
H100_RESULTS = REPOSITORY / "results/h100"
# Relative spread of a case's repetitions: its weight. GPU cases have low variance; CPU cases do not.
SPREAD_WEIGHTS = {0.002: 60, 0.005: 25, 0.01: 5, 0.03: 5, 0.1: 4, 0.2: 1}


def build_statistic(values):
    return Statistic(median(values), len(values), values)


def simulate_run(seed, slowdown=0.0, launches=1, repetitions=9, is_noisy=False):
    """Simulates cases of 3 to 30 µs. Two processes differ by up to 2% in 95% of cases.

    Their launch gaps differ by up to 0.5 µs, about the maximum in bench/measure_gate.py on an H100.
    """
    case_rng, rng = random.Random(0), random.Random(seed)
    cases = {}
    for name in map(str, range(CASE_COUNT)):
        seconds = 3e-6 * 10 ** case_rng.random()
        spread = case_rng.choices(*zip(*SPREAD_WEIGHTS.items(), strict=True))[0] if is_noisy else 0.002
        mean_gap = 1e-6 * (launches - 1)
        gap = mean_gap * rng.uniform(0.75, 1.25)
        active = (seconds * (1 + slowdown) - mean_gap) * rng.gauss(1, 0.007)
        values = [active * rng.lognormvariate(0, spread) for _ in range(repetitions)]
        if is_noisy:  # interference from another process makes 2% of the repetitions outliers
            values = [value * rng.uniform(1.2, 3) if rng.random() < 0.02 else value for value in values]
        statistics = {"seconds": build_statistic([value + gap for value in values])}
        if launches > 1:
            statistics |= {LAUNCHES: Statistic(launches), ACTIVE_SECONDS: build_statistic(values)}
        cases[name] = RecordedCase(name, statistics)
    return Run(Path(str(seed)), {}, cases)


def compute_slower_fraction(old, new):
    comparison = compare_runs(old, new, Gate())
    return comparison.counts.get(Verdict.SLOWER, 0) / len(comparison.changes)


@pytest.mark.parametrize("launches", [1, 2])
@pytest.mark.parametrize("repetitions", [3, 9])
def test_false_positive_rate_is_under_one_percent(launches, repetitions):
    runs = (simulate_run(seed, 0, launches, repetitions, is_noisy=True) for seed in (1, 2))
    assert compute_slower_fraction(*runs) < 0.01


@pytest.mark.parametrize("launches", [1, 2])
def test_five_percent_slowdown_is_detected(launches):
    assert compute_slower_fraction(simulate_run(1, 0, launches), simulate_run(2, 0.05, launches)) >= 0.95


def test_false_positive_rate_between_recorded_runs_is_under_one_percent():
    runs = [read_run(H100_RESULTS / name) for name in ("hgemm.json", "hgemm-empty-cache.json")]
    assert max(compute_slower_fraction(old, new) for old, new in permutations(runs)) < 0.01
