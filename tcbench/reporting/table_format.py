"""The default, human-readable format: one table per family, printed as each problem completes."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import override

from tcbench.core.implementation import Case
from tcbench.core.result import Result
from tcbench.reporting.context import Context
from tcbench.reporting.format import Format, apply_style, collapse_lines
from tcbench.reporting.rows import UNITS_PER_SECOND, compute_variation

THROTTLED_MARK = "*"

_COLUMN_WIDTHS = {"time": 9, "spread": 8, "TFLOP/s": 9, "GB/s": 8, "speed-up": 10, "roofline": 10, "error": 9}


class TableFormat(Format):
    """Without a `time_unit`, the unit is chosen per value."""

    def __init__(self, cases: Sequence[Case], time_unit: str | None = None, color: bool = False) -> None:
        self._remaining_counts = Counter(case.problem for case in cases)
        self._name_widths: dict[str, int] = {}
        for case in cases:
            family = case.problem.family
            self._name_widths[family] = max(
                self._name_widths.get(family, 14), 2 + len(case.implementation.name)
            )
        self._time_unit = time_unit
        self._color = color
        self._family = ""
        self._pending: list[Result] = []
        self._shown_messages: set[str] = set()

    @override
    def format_head(self, context: Context) -> str:
        properties = context.custom
        if not context.machine.gpu:
            return f"No GPU; CPU threads: {properties['cpu_threads']}\n"
        modes = (
            f"{properties['timer']} timer, {properties['cache_mode']} L2, {properties['power_mode']} clocks"
        )
        return f"{properties['gpu']}: {modes}; CPU threads: {properties['cpu_threads']}\n"

    @override
    def format_entry(self, result: Result) -> str:
        if result.status != "skipped":
            self._pending.append(result)
        self._remaining_counts[result.case.problem] -= 1
        return "" if self._remaining_counts[result.case.problem] else self._flush_pending()

    @override
    def format_tail(self) -> str:
        """Returns the completed results of the last problem of an interrupted run."""
        return self._flush_pending()

    def _flush_pending(self) -> str:
        results, self._pending = self._pending, []
        return "".join(line + "\n" for line in self._format_problem(results)) if results else ""

    def _format_problem(self, results: Sequence[Result]) -> Iterator[str]:
        problem = results[0].case.problem
        if problem.family != self._family:
            self._family = problem.family
            titles = [
                "Gitems/s" if problem.items and title == "TFLOP/s" else title for title in _COLUMN_WIDTHS
            ]
            header = self._join_columns(problem.family, titles)
            yield from ("", apply_style(header, "bold", self._color), "-" * len(header))
        yield apply_style(problem.description.replace("/", " "), "cyan", self._color)
        for result in results:
            name = f"  {result.case.implementation.name}"
            if result.status == "error":
                yield from self._format_failure(name, result.message)
                continue
            mark = f" {THROTTLED_MARK}" if result.throttle_reasons else ""
            yield self._join_columns(name, self._format_cells(result)) + mark
            if result.case.implementation.place == "cpu" and (note := _format_cpu_note(result, results)):
                yield apply_style(f"    {collapse_lines(note)}", "dim", self._color)

    def _join_columns(self, name: str, cells: Sequence[str]) -> str:
        padded = (f" {cell}".rjust(width) for cell, width in zip(cells, _COLUMN_WIDTHS.values(), strict=True))
        return name.ljust(self._name_widths[self._family]) + "".join(padded)

    def _format_cells(self, result: Result) -> list[str]:
        counters = result.counters
        times = [repetition.seconds for repetition in result.repetitions]
        has_items = "items_per_second" in counters
        rate = counters["items_per_second" if has_items else "FLOPS"]
        return [
            format_time(result.seconds, self._time_unit),
            f"{compute_variation(times):.1%}" if len(times) > 1 else "-",
            format_measurement(rate / (1e9 if has_items else 1e12)) if rate else "-",
            format_measurement(counters["bytes_per_second"] / 1e9),
            f"{format_measurement(counters['speedup'])}x" if "speedup" in counters else "-",
            f"{counters['roofline']:.1%}" if "roofline" in counters else "-",
            f"{result.error:.1e}" if result.error else "0",
        ]

    def _format_failure(self, name: str, message: str) -> Iterator[str]:
        first, *rest = map(collapse_lines, message.splitlines() or [""])
        failed = apply_style("FAILED", "bold red", self._color)
        yield f"{name.ljust(self._name_widths[self._family])} {failed}: {first}"
        if rest:  # a compiler's message, which every shape of a sweep would repeat
            yield from (
                f"    {line}" for line in (["(as above)"] if message in self._shown_messages else rest)
            )
            self._shown_messages.add(message)


def format_measurement(value: float) -> str:
    """Prints three significant digits, or all integer digits if more. Uses an exponent below 1e-4."""
    if value < 1e-4:
        return f"{value:.1e}"
    return f"{value:.{max(0, 2 - math.floor(math.log10(float(f'{value:.3g}'))))}f}"


def format_time(seconds: float, unit: str | None = None) -> str:
    unit = unit or ("us" if seconds < 1e-2 else "ms" if seconds < 10 else "s")
    return f"{format_measurement(seconds * UNITS_PER_SECOND[unit])} {unit}"


def _format_cpu_note(cpu_result: Result, results: Sequence[Result]) -> str:
    """Compares `cpu_result` with the fastest GPU result, without and with transfers, and adds its label."""

    def describe_speedup(target: str) -> str:
        times = [
            result.seconds
            for result in results
            if result.status == "ok" and result.case.implementation.place == target
        ]
        if not times:
            return ""
        ratio = cpu_result.seconds / min(times)
        return f"{format_measurement(max(ratio, 1 / ratio))}x {'faster' if ratio >= 1 else 'slower'}"

    without_transfers, with_transfers = describe_speedup("gpu"), describe_speedup("gpu_from_host")
    comparisons = ", ".join(
        filter(None, (without_transfers, with_transfers and f"{with_transfers} with transfers"))
    )
    return "; ".join(filter(None, (comparisons and f"the GPU is {comparisons}", cpu_result.label)))
