"""The progress bar, on standard error when that is a terminal."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from tcbench.core.implementation import Case
from tcbench.core.result import Result
from tcbench.reporting.context import Context
from tcbench.reporting.outputs import Output, ResultCallback


class ProgressOutput:
    """Shows a progress bar below `output` on the same terminal, and hides it while `output` prints."""

    def __init__(self, output: Output, cases: Sequence[Case]) -> None:
        self._output = output
        self._cases = cases

    @contextmanager
    def open(self, context: Context) -> Iterator[ResultCallback]:
        with self._output.open(context) as record:
            if sys.stderr.isatty():
                yield from self._show_progress_bar(record)
            else:
                yield record

    def _show_progress_bar(self, record: ResultCallback) -> Iterator[ResultCallback]:
        bar = Progress(
            BarColumn(bar_width=24),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=1,  # rendering competes with CPU cases for cores
        )
        titles = (f"{case.problem.family} {case.problem.description}" for case in self._cases)
        task = bar.add_task(next(titles, ""), total=len(self._cases))

        def record_above_bar(result: Result) -> None:
            bar.stop()
            record(result)
            bar.update(task, advance=1, description=next(titles, ""))
            bar.start()

        with bar:
            yield record_above_bar
