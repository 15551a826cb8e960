"""Splits a logged shell command into flags and values."""

import re
from collections.abc import Iterable

from tcbench.common.errors import UsageError

# A regex for a command's arguments, from the first flag to a shell operator.
ARGUMENTS_PATTERN = r"\s+-[^|;&<>`]*"

_FLAG = re.compile(r"-[^\d.]\S*")


def remove_trailing_text(command: str) -> str:
    """Removes a shell comment, or the CSV cells after a quoted command."""
    return command.partition(" #")[0].partition('",')[0]


def parse_flags(tokens: Iterable[str]) -> dict[str, str]:
    """Returns the last value of each flag. A flag without a value gets "true", which is not a valid size."""
    flags: dict[str, str] = {}
    pending_flag = None
    for token in (token.strip("'\"") for token in tokens):
        if _FLAG.fullmatch(token):
            flag, has_value, value = token.partition("=")
            flags[flag] = value if has_value else "true"
            pending_flag = None if has_value else flag
        elif token.startswith("$"):
            raise UsageError(f"{token!r:.40} is an unexpanded shell variable")
        elif pending_flag:
            flags[pending_flag], pending_flag = token, None
    return flags


def describe_unknown_flag(flag: str) -> str:
    return f"the flag {flag!r:.40} is unknown, and is ignored"
