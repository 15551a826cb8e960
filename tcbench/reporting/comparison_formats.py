"""Formats a comparison as a table, as Markdown for a pull request, or as JSON."""

import json
import re
from dataclasses import asdict

from tcbench.reporting.comparison import Change, Comparison, Gate, Verdict
from tcbench.reporting.format import apply_style, collapse_lines
from tcbench.reporting.table_format import format_measurement, format_time

_HEADER = ("Case", "Old", "New", "Ratio", "95% interval", "Verdict")
_SEVERITY = {verdict: rank for rank, verdict in enumerate(Verdict)}
_MAX_COLUMN_WIDTH = 160  # fits the names of convolution cases
# These keep the Markdown within GitHub's limit of 65,536 characters per comment.
_MAX_MARKDOWN_ROWS = 100
_MAX_MARKDOWN_TEXT_LENGTH = 250


def format_table(comparison: Comparison, color: bool = False) -> str:
    """Lists the most severe verdicts last, where they stay visible in a terminal."""
    changes = sorted(comparison.changes, key=lambda change: _SEVERITY[change.verdict])
    rows = [
        _HEADER,
        *(
            (
                collapse_lines(change.name),
                *_format_numeric_cells(change, comparison.gate),
                _format_verdict(change),
            )
            for change in changes
        ),
    ]
    widths = [min(max(map(len, column)), _MAX_COLUMN_WIDTH) for column in zip(*rows, strict=True)]
    header, *body = (
        "  ".join([name.ljust(widths[0]), *map(str.rjust, numeric_cells, widths[1:]), verdict])
        for name, *numeric_cells, verdict in rows
    )
    lines = [apply_style(header, "bold", color)]
    for change, line in zip(changes, body, strict=True):
        style = (
            "red" if change.verdict.is_failure else "green" if change.verdict is Verdict.FASTER else "none"
        )
        lines.append(apply_style(line, style, color))
        lines += [f"    {collapse_lines(part)}" for part in change.reason.splitlines()]
    notes = [f"Note: {collapse_lines(note)}" for note in comparison.notes]
    return "\n".join([*lines, "", *notes, _format_summary(comparison), ""])


def format_markdown(comparison: Comparison) -> str:
    """Omits the cases with the verdict `same`, and lists the most severe verdicts first."""
    changes = [change for change in comparison.changes if change.verdict is not Verdict.SAME]
    changes.sort(
        key=lambda change: (_SEVERITY[change.verdict], change.ratio.value if change.ratio else 0),
        reverse=True,
    )
    paragraphs = [
        f"**{_format_summary(comparison)}**",
        *(f"Note: {_format_code_span(note)}" for note in comparison.notes),
    ]
    if changes:
        rows = [_HEADER, ("---", *["---:"] * 4, "---")]
        for change in changes[:_MAX_MARKDOWN_ROWS]:
            verdict = _format_verdict(change) + (
                f": {_format_code_span(change.reason)}" if change.reason else ""
            )
            rows.append(
                (_format_code_span(change.name), *_format_numeric_cells(change, comparison.gate), verdict)
            )
        paragraphs.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    if len(changes) > _MAX_MARKDOWN_ROWS:
        paragraphs.append(f"{len(changes) - _MAX_MARKDOWN_ROWS} more are not shown.")
    return "\n\n".join(paragraphs) + "\n"


def format_json(comparison: Comparison) -> str:
    cases = [
        vars(change)
        | {"ratio": change.ratio and change.ratio.value, "interval": change.ratio and change.ratio[1:]}
        for change in comparison.changes
    ]
    document = {
        "passed": comparison.passed,
        **asdict(comparison.gate),
        "counts": comparison.counts,
        "mean_ratio": comparison.mean_ratio,
        "notes": comparison.notes,
        "cases": cases,
    }
    return json.dumps(document, indent=2) + "\n"


def _format_numeric_cells(change: Change, gate: Gate) -> tuple[str, str, str, str]:
    def format_value(value: float | None) -> str:
        if value is None:
            return "-"
        return (
            format_time(value, "ns" if value < 1e-6 else None)
            if gate.on == "time"
            else f"{format_measurement(value)}x"
        )

    ratio = change.ratio
    value, interval = (f"{ratio.value:.3f}", f"{ratio.low:.3f} to {ratio.high:.3f}") if ratio else ("-", "-")
    return format_value(change.old), format_value(change.new), value, interval


def _format_verdict(change: Change) -> str:
    return change.verdict.upper() if change.verdict.is_failure else change.verdict


def _format_summary(comparison: Comparison) -> str:
    counts = ", ".join(f"{count} {verdict}" for verdict, count in comparison.counts.items())
    mean = "" if comparison.mean_ratio is None else f"; mean ratio {comparison.mean_ratio:.3f}"
    criterion = f"threshold {comparison.gate.threshold * 100:g}% on {comparison.gate.on}"
    return f"{'Passed' if comparison.passed else 'FAILED'}: {counts}{mean}; {criterion}"


def _format_code_span(text: str) -> str:
    """GitHub interprets mentions, links and markup everywhere except in a code span."""
    text = collapse_lines(text)
    text = text if len(text) <= _MAX_MARKDOWN_TEXT_LENGTH else text[:_MAX_MARKDOWN_TEXT_LENGTH] + "..."
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}".replace("|", r"\|")
