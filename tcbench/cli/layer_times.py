"""The table of a network's steps, with the time of each layer and the total that DNNMark prints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tcbench.core.implementation import Case
from tcbench.core.result import Result
from tcbench.reporting.format import collapse_lines
from tcbench.reporting.table_format import format_time

_MAX_NAME_LENGTH = 32


@dataclass(frozen=True)
class TimedStep:
    layer_index: int
    layer_name: str
    input_shape: tuple[int, ...]
    label: str
    direction: str
    case: Case


def format_layer_times(
    steps: Sequence[TimedStep], results: Sequence[Result], pass_count: int, show_case_names: bool
) -> Iterator[str]:
    """Omits any total that includes a failed or skipped step, because it would understate the time."""
    results_by_name = {result.name: result for result in results}

    def sum_seconds(subset: Sequence[TimedStep]) -> float | None:
        step_results = [results_by_name[step.case.name] for step in subset]
        is_complete = all(result.status == "ok" for result in step_results)
        return sum(result.seconds for result in step_results) if is_complete else None

    def format_total(subset: Sequence[TimedStep]) -> str:
        return "-" if (total := sum_seconds(subset)) is None else format_time(total)

    layers: dict[int, list[TimedStep]] = {}
    for step in sorted(steps, key=lambda step: step.layer_index):
        layers.setdefault(step.layer_index, []).append(step)
    rows = [["layer", "input", "step", "time", "layer's time", "case" if show_case_names else "row"]]
    for layer_steps in layers.values():
        name = collapse_lines(layer_steps[0].layer_name)[:_MAX_NAME_LENGTH]
        shape = "x".join(map(str, layer_steps[0].input_shape))
        for step in layer_steps:
            result, is_first = results_by_name[step.case.name], step is layer_steps[0]
            time = {"error": "FAILED", "skipped": "skipped"}.get(result.status) or format_total([step])
            source = f"{result.name} {result.label}" if show_case_names else step.case.implementation.name
            label = f"{step.label}_{step.layer_index}"
            rows.append(
                [name * is_first, shape * is_first, label, time, format_total(layer_steps) * is_first, source]
            )
    yield from _align_columns(rows, right_aligned_columns=(3, 4))
    yield ""
    for direction in dict.fromkeys(step.direction for step in steps):
        yield f"One {direction} pass: {format_total([step for step in steps if step.direction == direction])}"
    if (total := sum_seconds(steps)) is None:
        missing_count = sum(sum_seconds([step]) is None for step in steps)
        yield f"There is no total: {missing_count} of {len(steps)} steps failed or were skipped"
    else:
        yield f"Total running time(ms): {1e3 * pass_count * total:.6f}"


def _align_columns(rows: Sequence[Sequence[str]], right_aligned_columns: Sequence[int]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            (cell.rjust if column in right_aligned_columns else cell.ljust)(widths[column])
            for column, cell in enumerate(row)
        )
        yield "  ".join(cells).rstrip()
