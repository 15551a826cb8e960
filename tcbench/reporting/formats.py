"""Selects one of Google Benchmark's formats by name or by file suffix."""

from collections.abc import Sequence
from pathlib import Path

from tcbench.core.implementation import Case
from tcbench.reporting.console_format import ConsoleFormat
from tcbench.reporting.csv_format import CsvFormat
from tcbench.reporting.format import Format
from tcbench.reporting.json_format import JsonFormat
from tcbench.reporting.rows import RowBuilder

SUFFIXES = {"json": ".json", "csv": ".csv", "console": ".txt"}


def create_google_format(
    name: str, row_builder: RowBuilder, cases: Sequence[Case], tabular: bool = False, color: bool = False
) -> Format:
    if name == "console":
        return ConsoleFormat(row_builder, cases, tabular, color)
    return CsvFormat(row_builder) if name == "csv" else JsonFormat(row_builder)


def infer_format_name(path: Path) -> str:
    return "csv" if path.suffix.lower() == SUFFIXES["csv"] else "json"
