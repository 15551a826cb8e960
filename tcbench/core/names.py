"""The part of a case's name that describes its problem."""

from collections.abc import Iterable, Mapping


def format_description(tags: Iterable[str], reals: Mapping[str, float], integers: Mapping[str, int]) -> str:
    """Omits empty `tags`. `reals` become tags, since Google Benchmark's arguments are integers."""
    return "/".join(
        [
            *filter(None, tags),
            *(f"{name}={float(value)!r}".removesuffix(".0") for name, value in reals.items()),
            *(f"{name}:{value}" for name, value in integers.items()),
        ]
    )


def expand_axis_pair(name: str, pair: tuple[int, int], default: int = 0) -> dict[str, int]:
    """Returns one argument if height and width are equal, otherwise one for each. `default` is omitted."""
    height, width = pair
    arguments = {name: height} if height == width else {f"{name}_h": height, f"{name}_w": width}
    return {key: value for key, value in arguments.items() if value != default}
