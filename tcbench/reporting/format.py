"""The base class of the output formats, and helpers for terminal text."""

import os
from abc import ABC, abstractmethod
from typing import TextIO

from rich.color import ColorSystem
from rich.style import Style

from tcbench.core.result import Result
from tcbench.reporting.context import Context


class Format(ABC):
    """A document that is valid after every entry: the head, the entries so far, and the tail."""

    separator = ""  # between entries
    has_mutable_head = False  # whether the head has values that are known only when the run ends
    head_closing = ""  # the end of the head; `format_head_addition`'s text is inserted before it
    keeps_preamble = False  # whether a file starts with the preamble

    def format_preamble(self, context: Context) -> str:
        """Returns the text for standard error when the document is written to standard output."""
        return ""

    @abstractmethod
    def format_head(self, context: Context) -> str: ...

    def format_head_addition(self, context: Context, result: Result) -> str:
        """Returns text to add to a file's head immediately, since a killed run writes no final head."""
        return ""

    def format_resumed_entries(self) -> str:
        """Returns the entries that a resumed run copies from the existing file."""
        return ""

    @abstractmethod
    def format_entry(self, result: Result) -> str:
        """Returns the text for `result`, which may be empty."""

    def format_tail(self) -> str:
        return ""


def collapse_lines(text: str) -> str:
    """Replaces unprintable characters with spaces, so user-supplied text cannot control a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def supports_color(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def apply_style(text: str, style: str, color: bool) -> str:
    return Style.parse(style).render(text, color_system=ColorSystem.STANDARD if color else None)
