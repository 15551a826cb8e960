"""Builds synthetic result files for the commands that read them."""

import json
from pathlib import Path

JITTER_STEPS = (0, 1, -1, 2, -2, 0.5, -0.5, 1.5, -1.5)


def make_rows(name, time, spread=0.002, unit="us", count=9, **counters):
    """Returns `count` repetition rows whose median is `time`."""
    common_fields = {"name": name, "run_name": name, "run_type": "iteration", "time_unit": unit}
    return [
        common_fields | {"real_time": time * (1 + spread * step)} | counters for step in JITTER_STEPS[:count]
    ]


def write_result_file(path, *cases, **context):
    """Writes `cases`, each a list of rows, as Google Benchmark JSON. Returns `path` as a string."""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(
        json.dumps({"context": context, "benchmarks": [row for case in cases for row in case]})
    )
    return str(path)


def make_failed_rows(name, message="incorrect result"):
    return make_rows(name, 0, error_occurred=True, error_message=message)
