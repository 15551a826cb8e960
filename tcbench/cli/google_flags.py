"""Google Benchmark's `--benchmark_*` flags and `BENCHMARK_*` environment variables."""

import argparse
import os
from typing import Any

from tcbench.reporting.formats import SUFFIXES
from tcbench.reporting.rows import UNITS_PER_SECOND


def _parse_boolean(text: str) -> bool:
    return text.lower() not in ("false", "no", "off", "0", "f", "n")


def _parse_color(text: str) -> bool | None:
    return None if text == "auto" else _parse_boolean(text)


def _parse_seconds(text: str) -> float:
    try:
        return float(text.removesuffix("s"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 0.5s") from None


def _parse_duration_settings(text: str) -> dict[str, float]:
    """Converts `--benchmark_min_time` to the `iterations` or `min_time` field of `Settings`."""
    try:
        return {"iterations": int(text[:-1])} if text.endswith("x") else {"min_time": _parse_seconds(text)}
    except (ValueError, argparse.ArgumentTypeError):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a time (0.5s) nor a count (100x)") from None


def _parse_context(text: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for pair in filter(None, text.split(",")):
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise argparse.ArgumentTypeError(f"{pair!r} is not key=value")
        pairs.setdefault(key, value)
    return pairs


def _make_boolean_flag(dest: str, help: str) -> dict[str, Any]:
    return {
        "dest": dest,
        "nargs": "?",
        "const": True,
        "type": _parse_boolean,
        "metavar": "BOOL",
        "help": help,
    }


_FLAGS: dict[str, dict[str, Any]] = {
    "filter": {"dest": "filter", "metavar": "REGEX", "help": "as --filter"},
    "list_tests": _make_boolean_flag("list", "as --list"),
    "repetitions": {"dest": "repetitions", "type": int, "metavar": "N", "help": "as --repetitions"},
    "min_time": {
        "dest": "duration_settings",
        "type": _parse_duration_settings,
        "metavar": "TIME",
        "help": "a repetition's minimum measured time (0.5s), or its exact iteration count (100x)",
    },
    "min_warmup_time": {
        "dest": "min_warmup_time",
        "type": _parse_seconds,
        "metavar": "S",
        "help": "seconds of warm-up before the first repetition",
    },
    "enable_random_interleaving": _make_boolean_flag("shuffle", "shuffle a problem's cases in each round"),
    "dry_run": _make_boolean_flag("dry_run", "one iteration, one repetition and no warm-up"),
    "format": {
        "dest": "format",
        "choices": ["table", *SUFFIXES],
        "help": "of standard output (default: table)",
    },
    "out": {
        "dest": "benchmark_out",
        "metavar": "FILE",
        "help": "as --out, but JSON regardless of the suffix",
    },
    "out_format": {"dest": "out_format", "choices": list(SUFFIXES), "help": "of the result file"},
    "report_aggregates_only": _make_boolean_flag("report_aggregates_only", "omit the repetitions' rows"),
    "display_aggregates_only": _make_boolean_flag(
        "display_aggregates_only", "the same, on standard output only"
    ),
    "context": {
        "dest": "context",
        "type": _parse_context,
        "metavar": "KEY=VALUE,...",
        "help": "add to the context",
    },
    "time_unit": {"dest": "time_unit", "choices": list(UNITS_PER_SECOND), "help": "(default: us)"},
    "counters_tabular": _make_boolean_flag("tabular", "counters as columns in the console format"),
    "color": {"dest": "color", "nargs": "?", "const": True, "type": _parse_color, "metavar": "auto|BOOL"},
}


def add_google_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("Google Benchmark's flags (BENCHMARK_<FLAG> sets a default)")
    for name, options in _FLAGS.items():
        group.add_argument(f"--benchmark_{name}", **options)


def read_environment_flags() -> list[str]:
    """Returns flags to prepend to the command line, whose own flags then override them."""
    values = {name: os.environ.get(f"BENCHMARK_{name.upper()}") for name in _FLAGS}
    return [f"--benchmark_{name}={value}" for name, value in values.items() if value]
