"""Finds the shards that are missing from a set of result files."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

_MAX_LISTED_SHARDS = 16


def describe_missing_shards(labels: Iterable[object]) -> str:
    """Returns e.g. "shard 2/3", or "" if none is missing. Labels other than `I/N` are ignored."""
    present: dict[int, set[int]] = defaultdict(set)
    for label in labels:
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", str(label))
        if match and 1 <= (number := int(match[1])) <= (total := int(match[2])):
            present[total].add(number)
    missing_count = sum(total - len(numbers) for total, numbers in present.items())
    if not missing_count:
        return ""
    missing = (
        f"{number}/{total}"
        for total, numbers in sorted(present.items())
        for number in range(1, total + 1)
        if number not in numbers
    )
    listed = list(islice(missing, _MAX_LISTED_SHARDS))
    remainder = f" and {missing_count - len(listed)} more" if missing_count > len(listed) else ""
    return f"{'shards' if missing_count > 1 else 'shard'} {', '.join(listed)}{remainder}"
