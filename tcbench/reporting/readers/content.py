"""Separates the JSON documents in a file from the text around them, such as a program's log."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from tcbench.common.errors import UsageError

_DOCUMENT_START = re.compile(r'\{\s*"(?:(?:context|meta)"\s*:\s*\{|(?:benchmarks|devices)"\s*:\s*\[)')
# A document without its start, or one that is truncated before `_DOCUMENT_START` can match.
_DOCUMENT_FRAGMENT = re.compile(r'"benchmarks"\s*:\s*\[|^\{\s*+(?:"\w*+"?\s*+:?\s*+)?\Z', re.MULTILINE)
_NON_FINITE = r"(?i:[-+]?\b(?:nan\b(?:\(\w*\))?|inf\b))"  # as C's printf writes them
_NON_FINITE_VALUE = re.compile(rf":\s*{_NON_FINITE}")
_STRING_OR_NON_FINITE = re.compile(rf'("(?:[^"\\\n]++|\\.)*+"?)|{_NON_FINITE}')


class Content(NamedTuple):
    json_values: list[Any]
    other_text: str


def split_content(text: str) -> Content:
    """Raises `UsageError` for a malformed JSON result document, which must not be skipped as a log."""
    if not text or text.isspace():
        raise UsageError("the file is empty")
    if "\0" in text:
        raise UsageError("the file contains NUL bytes; expected UTF-8 text")
    if _NON_FINITE_VALUE.search(text):
        # No non-finite value is used, so NaN can represent them all.
        text = _STRING_OR_NON_FINITE.sub(lambda match: match[1] or "NaN", text)
    decoder = json.JSONDecoder(object_pairs_hook=_build_object)
    with suppress(ValueError, RecursionError):
        return Content([decoder.decode(text)], "")
    values, other_parts, position = [], [], 0
    while start := _DOCUMENT_START.search(text, position):
        other_parts.append(text[position : start.start()])
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise UsageError(f"not valid JSON: {error}") from None
        values.append(value)
    other_text = "\n".join([*other_parts, text[position:]])
    if _DOCUMENT_FRAGMENT.search(other_text):
        raise UsageError("not valid JSON: a document is incomplete")
    return Content(values, other_text)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Keeps the first of duplicate keys: a user counter, written later, can have any field's name."""
    result = dict(pairs)
    if len(result) < len(pairs):
        result.update(reversed(pairs))
    return result
