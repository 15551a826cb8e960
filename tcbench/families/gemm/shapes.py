"""GEMM and GEMV shapes, and the parsers of their text form."""

import re
from dataclasses import dataclass, replace

from tcbench.common.errors import UsageError
from tcbench.common.validation import MAX_SIZE, parse_choices
from tcbench.families.gemm.problem import TRANSPOSITIONS
from tcbench.gemm.precisions import Precision

GEMV_TRANSPOSITIONS = ("N", "T")


@dataclass(frozen=True)
class Shape:
    """A GEMM's M, N and K, or a GEMV's M and N. A field that is None defaults to the sweep options."""

    m: int
    n: int
    k: int | None = None
    trans: str | None = None
    batch: int | None = None
    precision: Precision | None = None
    alpha: float | None = None
    beta: float | None = None
    is_row_major: bool = False  # the source states its storage order, so --column-major does not apply

    @property
    def is_gemv(self) -> bool:
        return self.k is None

    def convert_to_row_major(self) -> "Shape":
        """Returns the row-major shape with the same computation and memory layout. Requires `trans`."""
        assert self.trans is not None
        # A column-major matrix is its row-major transpose, and Cᵀ = Bᵀ · Aᵀ.
        trans = {"N": "T", "T": "N"}[self.trans] if self.is_gemv else self.trans[::-1]
        return replace(self, m=self.n, n=self.m, trans=trans)


def parse_size(text: str) -> int:
    digits = re.fullmatch(r"\+?0*([1-9][0-9]{0,9})", text.strip())
    if not digits or int(digits[1]) > MAX_SIZE:
        raise UsageError(f"{text!r:.40} is not an integer from 1 to {MAX_SIZE}")
    return int(digits[1])


def parse_shape(text: str) -> Shape:
    """Parses MxNxK or MxN."""
    sizes = re.split("[xX×]", text)
    if len(sizes) not in (2, 3):
        raise UsageError(f"{text!r} is not a shape; expected MxNxK for a GEMM, or MxN for a GEMV")
    try:
        m, n, *k = map(parse_size, sizes)
    except UsageError as error:
        raise UsageError(f"shape {text!r}: {error}") from None
    return Shape(m, n, k[0] if k else None)


def parse_transpositions(text: str) -> tuple[str, ...]:
    """Parses a list such as "NT,TN", or "all"."""
    return parse_choices(TRANSPOSITIONS + GEMV_TRANSPOSITIONS, text)
