"""Reads the result files of tcbench, Google Benchmark and NVBench. `read_run` is the entry point."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from tcbench.common.errors import UsageError
from tcbench.core.text_files import parse_file
from tcbench.reporting.context import SKIPPED_PREFIX
from tcbench.reporting.format import collapse_lines
from tcbench.reporting.readers import google_json
from tcbench.reporting.readers.content import split_content
from tcbench.reporting.readers.document import Document
from tcbench.reporting.readers.registry import READERS, read_documents
from tcbench.reporting.recorded_case import RecordedCase, parse_case
from tcbench.reporting.shard_coverage import describe_missing_shards

MAX_BYTES = 2**30  # per file, or in total per directory: about 140,000 cases

# Times are not comparable between runs that differ in one of these context keys.
CONDITIONS = ("gpu", "timer", "cache_mode", "power_mode", "cpu_threads")
BUILD_TYPE = "library_build_type"
# A result supersedes an earlier one of the same name only if these agree.
_ORIGIN_KEYS = ("host_name", "executable", BUILD_TYPE)
_SUFFIXES = (".json", ".csv")  # of the files that are read in a directory


@dataclass(frozen=True)
class Run:
    """A result file or a directory of them. `skipped` maps case names to reasons; `notes` are warnings."""

    path: Path
    context: Mapping[str, Any]
    cases: Mapping[str, RecordedCase]
    skipped: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    missing_shards: str = ""


def read_run(path: str | os.PathLike[str]) -> Run:
    """Reads a result file, or merges the result files of a directory into one run.

    `path` is a file of Google Benchmark JSON or CSV or of NVBench JSON, or a directory whose `.json` and
    `.csv` files are read. Returns a `Run`, whose `cases` maps each name to a `RecordedCase` with `failure`,
    `seconds` and `counters`. Raises `UsageError` if `path` is empty, unreadable, malformed, larger than
    `MAX_BYTES` or has no benchmarks, or if its runs differ in `CONDITIONS` or conflict on a case.
    """
    if not os.fspath(path):  # `Path("")` is the working directory
        raise UsageError("the path of a result file is empty; is a shell variable unset?")
    path = Path(path)
    if os.path.isdir(path):  # noqa: PTH112  (never raises)
        return _read_directory(path)
    _check_total_size(path, [path])
    if not (runs := _read_file(path)):
        raise UsageError(f"{path} is not {' or '.join(READERS)}")
    return runs[0] if len(runs) == 1 else _merge_runs(path, runs)


def read_document(path: Path) -> Document:
    """Reads a file that is about to be rewritten, and so must contain exactly one JSON document."""

    def parse_document(text: str) -> Document:
        content = split_content(text)
        documents = list(google_json.read_documents(content))
        if len(documents) != 1 or len(content.json_values) != 1 or content.other_text.strip():
            raise UsageError("expected exactly one document of Google Benchmark's JSON, and no other text")
        return documents[0]

    return parse_file(path, parse_document, "a result file", MAX_BYTES)


def describe_differences(first: Mapping[str, Any], second: Mapping[str, Any], keys: Sequence[str]) -> str:
    """Lists the `keys` on which two contexts differ, with both values. Returns "" if there are none."""
    values = ((key, first.get(key, "unset"), second.get(key, "unset")) for key in keys)
    return collapse_lines(", ".join(f"{key} ({a} vs {b})" for key, a, b in values if str(a) != str(b)))


def describe_condition_differences(first: Run, second: Run, keys: Sequence[str] = CONDITIONS) -> str:
    """Ignores a key that either run does not have, since other programs do not record the conditions."""
    shared_keys = [key for key in keys if key in first.context and key in second.context]
    return describe_differences(first.context, second.context, shared_keys)


def _check_total_size(path: Path, files: Sequence[Path]) -> None:
    if sum(file.stat().st_size for file in files if os.path.exists(file)) > MAX_BYTES:  # noqa: PTH110
        raise UsageError(f"{path} exceeds the size limit of {MAX_BYTES >> 20} MiB for results")


def _read_file(path: Path) -> list[Run]:
    return parse_file(path, partial(_parse_runs, path), "a result file", MAX_BYTES)


def _parse_runs(path: Path, text: str) -> list[Run]:
    """Returns one run per document, and no runs for JSON or CSV of another kind."""
    content = split_content(text)
    documents = read_documents(content)
    if not documents and content.other_text and path.suffix.lower() != ".csv":
        raise UsageError("not valid JSON, and no line is a CSV header with name, real_time and time_unit")
    return [_build_run(path, document) for document in documents]


def _build_run(path: Path, document: Document) -> Run:
    cases, skipped = {}, document.skipped
    for name, rows in document.rows.items():
        if executed_rows := [
            row for row in rows if row.get("skipped") is not True
        ]:  # a number is a user counter
            try:
                cases[name] = parse_case(name, executed_rows)
            except UsageError as error:
                raise UsageError(f"{collapse_lines(name)}: {error}") from None
        else:
            skipped[name] = str(rows[0].get("skip_message", ""))
    if not document.rows:
        raise UsageError("the file contains no benchmarks")
    context = {key: value for key, value in document.context.items() if not key.startswith(SKIPPED_PREFIX)}
    notes = [f"{path} is from a run that did not finish"] if context.get("complete") == "false" else []
    notes += [f"{path} is from a dry run"] if context.get("dry_run") == "true" else []
    return Run(path, context, cases, skipped, notes, describe_missing_shards([context.get("shard")]))


def _read_directory(directory: Path) -> Run:
    visible_paths = (path for path in directory.glob("*") if not path.name.startswith("."))
    files = sorted(path for path in visible_paths if path.suffix.lower() in _SUFFIXES)
    _check_total_size(directory, files)
    if not (runs := [run for path in files for run in _read_file(path)]):
        raise UsageError(f"{directory} contains no {' or '.join(_SUFFIXES)} result files")
    return _merge_runs(directory, runs)


def _merge_runs(path: Path, runs: Sequence[Run]) -> Run:
    runs = sorted(runs, key=_parse_timestamp)
    _require_same_conditions(runs)
    cases = _select_latest_cases(runs)
    skipped = {name: reason for run in runs for name, reason in run.skipped.items() if name not in cases}
    notes = [note for run in runs for note in run.notes]
    if superseded_count := sum(len(run.cases) for run in runs) - len(cases):
        notes.append(f"{path} repeats cases in several runs: {superseded_count} older results are ignored")
    if missing_shards := describe_missing_shards(run.context.get("shard") for run in runs):
        notes.append(f"{path} is missing {missing_shards}")
    if len(build_types := {str(run.context[BUILD_TYPE]) for run in runs if BUILD_TYPE in run.context}) > 1:
        notes.append(f"{path} mixes values of {BUILD_TYPE}: {', '.join(sorted(build_types))}")
    context = {key: value for run in runs for key, value in run.context.items() if key != "shard"}
    return Run(path, context, cases, skipped, notes, missing_shards)


def _parse_timestamp(run: Run) -> float:
    """Returns -inf without an ISO 8601 `date`. A date without an offset is interpreted as UTC."""
    try:
        date = datetime.fromisoformat(str(run.context.get("date")))
    except ValueError:
        return -math.inf
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def _require_same_conditions(runs: Sequence[Run]) -> None:
    for key in CONDITIONS:
        runs_with_key = [run for run in runs if key in run.context]
        for run in runs_with_key[1:]:
            if describe_condition_differences(first := runs_with_key[0], run, [key]):
                differences = describe_condition_differences(first, run)
                raise UsageError(
                    f"{first.path} and {run.path} cannot be merged into one run: they differ in {differences}"
                )


def _select_latest_cases(runs: Sequence[Run]) -> dict[str, RecordedCase]:
    """`runs` are sorted by date. Only a rerun may supersede a result: anything else could hide a slowdown."""
    sources: dict[str, Run] = {}
    for run in runs:
        for name, case in run.cases.items():
            if (earlier := sources.get(name)) and (conflict := _describe_conflict(earlier, run, case)):
                raise UsageError(
                    f"{collapse_lines(name)} is in both {earlier.path} and {run.path}, {conflict}:"
                    " compare them separately"
                )
            sources[name] = run
    return {name: run.cases[name] for name, run in sources.items()}


def _describe_conflict(earlier: Run, later: Run, case: RecordedCase) -> str:
    if differences := describe_condition_differences(earlier, later, _ORIGIN_KEYS):
        return f"which differ in {differences}"
    is_ordered = -math.inf < _parse_timestamp(earlier) < _parse_timestamp(later)
    return "" if is_ordered or earlier.cases[case.name] == case else "whose dates are missing or equal"
