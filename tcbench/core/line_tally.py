"""Counts the lines of a file by message, in bounded memory."""

from collections import Counter

MAX_MESSAGES = 20
_OVERFLOW_MESSAGE = "other causes"


class LineTally:
    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._first_lines: dict[str, int] = {}

    def add(self, message: str, line_number: int) -> None:
        if message not in self._counts:
            if len(self._counts) >= MAX_MESSAGES:
                message = _OVERFLOW_MESSAGE
            self._first_lines.setdefault(message, line_number)
        self._counts[message] += 1

    def format_messages(self) -> list[str]:
        """Formats each message after its first line number and its count, the most frequent first."""
        return [
            f"line {self._first_lines[message]}{f' and {count - 1} more' if count > 1 else ''}, {message}"
            for message, count in self._counts.most_common()
        ]
