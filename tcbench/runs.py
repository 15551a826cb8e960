"""Measures cases and passes each result to the outputs, for both the command line and `tcbench.run`."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from numbers import Number
from pathlib import Path
from typing import Any

from tcbench.catalog import Selection, add_baseline_cases, select_cases
from tcbench.common.errors import UsageError
from tcbench.common.subprocesses import open_standard_descriptors
from tcbench.core.implementation import Case
from tcbench.core.problem import Problem
from tcbench.core.result import Result
from tcbench.core.settings import Settings
from tcbench.families.gemm.shapes import parse_shape
from tcbench.families.registry import OPTIONS
from tcbench.measure.supervisor import Supervisor
from tcbench.reporting.context import Context
from tcbench.reporting.formats import create_google_format, infer_format_name
from tcbench.reporting.output_paths import reserve_output_paths
from tcbench.reporting.outputs import FileOutput, Output, ResultCallback
from tcbench.reporting.resume import ResumedRun
from tcbench.reporting.rows import RowBuilder
from tcbench.shape_files.reader import read_shapes

type ShapeSource = str | os.PathLike[str] | Sequence[int]


def run(
    filter: str = "",
    *,
    shapes: ShapeSource | Iterable[ShapeSource] | None = None,
    suite: str | Iterable[str] | None = None,
    problems: Iterable[Problem] | None = None,
    column_major: bool = False,
    model: str | Iterable[str] = (),
    conv_direction: str | Iterable[str] = (),
    conv_precision: str | Iterable[str] = (),
    conv_layout: str | Iterable[str] = (),
    out: str | os.PathLike[str] | None = None,
    baseline: bool = True,
    **settings: Any,
) -> list[Result]:
    """Verifies and times the selected cases.

    `shapes`, `suite` and `problems` replace the default sweep, and their union is selected.

    Args:
        filter: A regular expression for the names of the cases to run.
        shapes: "MxNxK" or "MxN" strings, tuples of sizes, or paths of tables and logs.
        suite: One or more suite names.
        problems: Problem instances, such as `Gemm(64, 64, 64)`.
        column_major: Whether the GEMM and GEMV `shapes` follow BLAS's column-major convention.
        model: Selects the convolutions of these models from the files in `shapes`.
        conv_direction: The directions of convolutions, as for `--conv-direction`.
        conv_precision: The precisions of convolutions, as for `--conv-precision`.
        conv_layout: The memory layouts of convolutions, as for `--conv-layout`.
        out: The path of a JSON or CSV result file to write.
        baseline: Whether to add each problem's baseline case, which `speedup` requires.
        **settings: Fields of `Settings`.

    Returns:
        One `Result` per case. A failed or skipped case raises no exception: check its `status`.

    Raises:
        UsageError: An argument is invalid, or no case matches.
        MachineError: A required GPU is unavailable, or writing the result file fails.
    """
    open_standard_descriptors()
    run_settings = Settings(**settings)
    shape_files: list[Path] = []
    options = {"conv_direction": conv_direction, "conv_precision": conv_precision, "conv_layout": conv_layout}
    selection = Selection(
        filter=filter,
        shapes=[] if shapes is None else _parse_shape_source(shapes, column_major, shape_files),
        column_major=column_major,
        suites=[suite] if isinstance(suite, str) else list(suite or ()),
        problems=list(problems or ()),
        models=[model] if isinstance(model, str) else list(model),
        options={name: OPTIONS[name].parse(value) for name, value in options.items()},
    )
    has_source = any(source is not None for source in (shapes, suite, problems))
    if has_source and not (selection.shapes or selection.suites or selection.problems):
        raise UsageError("nothing to run: shapes, suite and problems are empty")
    cases = select_cases(selection)
    if baseline:
        cases = add_baseline_cases(cases)
    collector = _ResultCollector()
    outputs: list[Output] = [collector]
    with reserve_output_paths([] if out is None else [Path(out)], shape_files):
        if out is not None:
            format = create_google_format(
                infer_format_name(Path(out)), RowBuilder(run_settings.repetitions), cases
            )
            outputs.append(FileOutput(Path(out), format))
        run_cases(cases, run_settings, outputs, extra_context={})
    return collector.results


def run_cases(
    cases: Sequence[Case],
    settings: Settings,
    outputs: Sequence[Output],
    extra_context: Mapping[str, str],
    resumed_run: ResumedRun | None = None,
    loaded_paths: Sequence[Path] = (),
) -> None:
    """Passes each result to `outputs` in order, and closes them in reverse order."""
    unrecorded_cases = resumed_run.baselines if resumed_run else []
    unrecorded_names = {case.name for case in unrecorded_cases}
    with Supervisor(settings) as supervisor, ExitStack() as stack:
        context = Context(
            settings, supervisor.machine, supervisor.measure_peaks(), extra_context, loaded_paths
        )
        if resumed_run:
            resumed_run.restore_context(context)
        recorders = [stack.enter_context(output.open(context)) for output in outputs]
        for result in supervisor.measure([*cases, *unrecorded_cases]):
            context.add_sources(supervisor.source_digests)
            supervisor.source_digests.clear()
            if result.name in unrecorded_names:
                continue
            if result.status == "skipped":
                context.skipped[result.name] = result.message
            for record in recorders:
                record(result)
        context.is_complete = True


class _ResultCollector:
    def __init__(self) -> None:
        self.results: list[Result] = []

    def open(self, context: Context) -> AbstractContextManager[ResultCallback]:
        return nullcontext(self.results.append)


def _parse_shape_source(source: Any, column_major: bool, files: list[Path]) -> Sequence[object]:
    """Appends the path of each shape file that it reads to `files`."""
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _is_path(source)):
        files.append(Path(source))
        return read_shapes(Path(source), column_major)
    if isinstance(source, str) or not isinstance(source, Iterable):
        return [parse_shape(str(source))]
    items = list(source)
    if items and all(isinstance(item, Number) for item in items):
        return [parse_shape("x".join(map(str, items)))]
    return [shape for item in items for shape in _parse_shape_source(item, column_major, files)]


def _is_path(text: str) -> bool:
    """Distinguishes a path from a possibly malformed shape."""
    if re.fullmatch(r"[-+.,\d\sxX×]*", text):
        return False
    return "." in text or os.sep in text or os.access(text, os.F_OK)
