"""Filters of case names, and suggested corrections for a filter that matches nothing."""

import re
from collections.abc import Callable, Sequence

from tcbench.common.errors import UsageError
from tcbench.common.suggestions import find_nearest

# Google Benchmark's filters are POSIX regexes, whose named classes Python's `re` would parse as literals.
_POSIX_CLASSES = {"digit": "0-9", "alpha": "A-Za-z", "alnum": "0-9A-Za-z", "upper": "A-Z", "lower": "a-z"}


def compile_filter(filter: str) -> Callable[[str], bool]:
    """Uses Google Benchmark's syntax: an unanchored regex, "all" for every name, a leading "-" to invert."""
    is_inverted = filter.startswith("-")
    pattern = "" if filter == "all" else filter.removeprefix("-")
    for name, characters in _POSIX_CLASSES.items():
        pattern = pattern.replace(f"[:{name}:]", characters)
    try:
        regex = re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise UsageError(f"the filter {filter!r} is not a valid regex: {error}") from None
    return lambda name: bool(regex.search(name)) != is_inverted


def correct_filter(filter: str, name_parts: set[str]) -> str:
    """Replaces each word of `filter` that occurs in none of `name_parts` with the most similar part."""

    def correct_word(match: re.Match[str]) -> str:
        word = match[0]
        return (
            word
            if any(word in part for part in name_parts)
            else re.escape(find_nearest(word, name_parts) or word)
        )

    return re.sub(r"(?<![\\\w?\[])[A-Za-z]\w*(:\d+)?", correct_word, filter)


def find_most_similar_name(filter: str, names: Sequence[str]) -> str | None:
    words = set(re.findall(r"[\w:]+", filter))
    closest = max(names, key=lambda name: len(words.intersection(name.split("/"))), default="")
    return closest if words.intersection(closest.split("/")) else None
