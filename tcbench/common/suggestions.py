"""Suggestions for a mistyped word."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice


def find_nearest(word: str, known: Iterable[str]) -> str | None:
    by_lower_case = {each.lower(): each for each in known}
    return next((by_lower_case[each] for each in get_close_matches(word.lower(), by_lower_case, n=1)), None)


def format_correction(word: str, known: Iterable[str]) -> str:
    """Returns a clause that suggests the closest of `known`, or "" if none is close to `word`."""
    return f"; did you mean {nearest}?" if (nearest := find_nearest(word, known)) else ""


def format_suggestion(word: str, known: Collection[str], lead_in: str, max_count: int | None = None) -> str:
    """Returns a correction, or else `lead_in` and up to `max_count` of the `known` words."""
    return format_correction(word, known) or f"; {lead_in} {', '.join(islice(known, max_count))}"
