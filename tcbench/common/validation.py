"""Validates users' values, and raises `UsageError`."""

from collections.abc import Collection, Iterable

from tcbench.common.errors import UsageError

MAX_SIZE = 2**31 - 1


def require_integer(name: str, value: object, minimum: int = 1, maximum: int = MAX_SIZE) -> None:
    if not isinstance(value, int) or not minimum <= value <= maximum:
        raise UsageError(f"{name} must be an integer from {minimum} to {maximum}, got {value!r}")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def require_pair(name: str, value: object) -> None:
    if not isinstance(value, tuple) or len(value) != 2:
        raise UsageError(f"{name} must be a tuple of two integers, height and width, got {value!r}")


def parse_choices(choices: Iterable[str], words: str | Iterable[str]) -> tuple[str, ...]:
    """Parses a list such as "fp16,bf16", or "all", in any letter case."""
    known = {choice.lower(): choice for choice in choices}
    given = [word.strip().lower() for word in (words.split(",") if isinstance(words, str) else words)]
    if given == ["all"]:
        return tuple(known.values())
    if not set(given) <= set(known):
        raise UsageError(f"{words!r} is neither 'all' nor a list from {', '.join(known.values())}")
    return tuple(known[word] for word in given)
