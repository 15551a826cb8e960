"""`--resume`: splits a sweep into the cases that a result file already has and those still to measure."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from tcbench.common.errors import UsageError
from tcbench.common.source_files import compute_file_digest
from tcbench.core.implementation import Case
from tcbench.reporting.append_file import delete_workspaces
from tcbench.reporting.context import PEAK_PREFIX, SKIPPED_PREFIX, SOURCE_PREFIX, Context
from tcbench.reporting.format import collapse_lines
from tcbench.reporting.result_files import describe_differences, read_document


class ResumedRun:
    """`rows` are copied to the new file unchanged. `pending` has the cases that failed or did not run.

    `loaded_paths` maps the name of each case that comes from a `--load` file to that file.
    """

    def __init__(self, path: Path, cases: Sequence[Case], loaded_paths: Mapping[str, Path]) -> None:
        document = read_document(path)
        if "tcbench_version" not in document.context:
            raise UsageError(f"cannot resume {path}: tcbench did not write it")
        try:
            for rows in document.rows.values():
                json.dumps(rows, allow_nan=False)
        except ValueError:
            raise UsageError(
                f"cannot resume {path}: it contains NaN or infinity, which tcbench never writes"
            ) from None
        names = {case.name for case in cases}
        self.rows = {
            name: rows
            for name, rows in document.rows.items()
            if name not in names or not rows[0].get("error_occurred")
        }
        self._path, self._context, self._skipped = path, document.context, document.skipped
        self._loaded_paths = {
            file for name, file in loaded_paths.items() if name in self.rows or name in self._skipped
        }
        self.pending = [
            case for case in cases if case.name not in self.rows and case.name not in self._skipped
        ]
        problems = {case.problem for case in self.pending}
        # A speed-up needs both times from one run, so these are timed again. Their saved rows are kept.
        self.baselines = [
            case
            for case in cases
            if case.name in self.rows
            and case.problem in problems
            and case.implementation.name == case.problem.baseline
        ]

    def restore_context(self, context: Context) -> None:
        """Adds the saved sources and skips to `context`. Raises `UsageError` if it is incompatible."""
        keys = sorted({*self._context, *context.custom} - {*context.host, "complete"})
        invariant_keys = [
            key for key in keys if not key.startswith((SKIPPED_PREFIX, SOURCE_PREFIX, PEAK_PREFIX))
        ]
        if differences := describe_differences(self._context, context.custom, invariant_keys):
            raise UsageError(f"cannot resume {self._path}: it and this run differ in {differences}")
        sources = {key: value for key, value in self._context.items() if key.startswith(SOURCE_PREFIX)}
        for key in sorted({*sources, *map(context.get_source_key, self._loaded_paths)}):
            file = context.source_root / key.removeprefix(SOURCE_PREFIX)
            if key not in sources or compute_file_digest(file) != sources[key]:
                raise UsageError(
                    f"cannot resume {self._path}: it was not measured with the current "
                    f"{collapse_lines(str(file))}; omit --resume to measure every case again"
                )
        context.sources.update(sources)
        context.skipped.update(self._skipped)
        delete_workspaces(self._path)
