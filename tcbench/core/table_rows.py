"""The named values of one table row or log line."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from tcbench.common.errors import UsageError

_DISABLED_VALUES = ("", "0", "0.0", "false", "no", "n", "none", "off", "-", "identity", "linear")


@dataclass(frozen=True)
class Row:
    cells: Mapping[str, tuple[str, str]]  # by field: a label for messages, such as "column M", and the text
    delimiter: str = " "
    warnings: list[str] = field(default_factory=list)

    def get_text(self, field: str) -> str:
        return self.cells[field][1] if field in self.cells else ""

    def has_value(self, field: str) -> bool:
        return bool(self.get_text(field))

    def is_enabled(self, field: str) -> bool:
        return self.get_text(field).lower() not in _DISABLED_VALUES

    def read_value[ValueT](self, field: str, parse: Callable[[str], ValueT]) -> ValueT:
        text = self.get_text(field)
        try:
            return parse(text)
        except UsageError as error:
            raise self.make_error(field, str(error) if text else "the cell is empty") from None

    def read_integer(self, field: str, parse: Callable[[str], int]) -> int:
        return self.read_value(field, lambda text: parse(_strip_number_format(text, self.delimiter)))

    def read_real(self, field: str) -> float:
        return self.read_value(field, _parse_real)

    def make_error(self, field: str, message: str) -> UsageError:
        return UsageError(f"{self.cells[field][0]}: {message}")

    def add_warning(self, field: str, message: str) -> None:
        """Records that the benchmarked problem differs from the value of `field`."""
        self.warnings.append(f"{self.cells[field][0]}: {message}")


def parse_keyword[ValueT](values: Mapping[str, ValueT], text: str) -> ValueT:
    """Returns the value of the key that equals `text`, ignoring case."""
    for keyword, value in values.items():
        if keyword.lower() == text.lower():
            return value
    raise UsageError(f"{text!r:.40} is not one of {', '.join(values)}")


def _strip_number_format(text: str, delimiter: str) -> str:
    """Removes a spreadsheet's zero decimals and its unambiguous thousands separators."""
    text = re.sub(r"[.,](0{1,2}|0{4,})$", "", text)
    separator = r"[\s'’,]" if delimiter == "," else r"[\s'’]"  # noqa: RUF001
    if re.fullmatch(rf"\d{{1,3}}({separator}\d{{3}})+", text):
        return re.sub(separator, "", text)
    if re.fullmatch(r"\d{1,3}([.,]\d{3})+", text):
        raise UsageError(f"{text!r:.40} may have decimals or a thousands separator: write digits only")
    if re.fullmatch(r"[\d.,]+[eE]\+?\d+", text):
        raise UsageError(f"{text!r:.40} may have been rounded: write all its digits, with no exponent")
    return text


def _parse_real(text: str) -> float:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise UsageError(f"{text!r} may have decimals or a thousands separator: use a decimal point")
    with suppress(ValueError):
        if math.isfinite(value := float(text.replace(",", ".").replace("−", "-"))):
            return value
    raise UsageError(f"{text!r:.40} is not a finite number")
