"""The GEMV problem."""

from dataclasses import dataclass
from typing import Self, override

from tcbench.common.errors import UsageError
from tcbench.common.validation import require_integer
from tcbench.families.gemm.problem import Gemm
from tcbench.gemm.precisions import HGEMM, SGEMM, Precision

FAMILIES = ("HGEMV", "SGEMV")
PRECISIONS = (HGEMM, SGEMM)  # in the order of FAMILIES


@dataclass(frozen=True)
class Gemv(Gemm):
    """y = alpha · op(A) · x + beta · y, as a product with one column. `Gemv.of` builds one.

    The array `a` is op(A), `b` is x and `c` is y, the last two as columns. The inherited `m` and `k` are
    the sizes of op(A), while a case's name gives those of A as it is stored.
    """

    @classmethod
    def of(
        cls,
        m: int,
        n: int,
        trans: str = "N",
        precision: Precision = HGEMM,
        alpha: float = 1.0,
        beta: float = 0.0,
        lda: int = 0,
        offset: int = 0,
    ) -> Self:
        """Returns the GEMV of a row-major `m`×`n` matrix A.

        With `trans` "N", x has `n` elements and y has `m`; "T" swaps them. `precision` is "fp16" or "fp32".
        `alpha`, `beta`, `lda` and `offset` are as in `Gemm`. Raises `UsageError` for an invalid argument.
        """
        for name, size in {"M": m, "N": n}.items():
            require_integer(name, size)
        if trans not in ("N", "T"):
            raise UsageError(f"a GEMV's trans must be N or T, got {trans!r}")
        output_count, term_count = (m, n) if trans == "N" else (n, m)
        # x is stored as one row, which BLAS reads as a column with a valid leading dimension.
        return cls(
            output_count,
            1,
            term_count,
            f"{trans}T",
            precision=precision,
            alpha=alpha,
            beta=beta,
            lda=lda,
            offset=offset,
        )

    @override
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.precision not in PRECISIONS:
            raise UsageError("a GEMV's precision must be fp16 or fp32")
        if (self.n, self.batch, self.trans[1], self.ldb, self.ldc) != (1, 1, "T", 0, 0):
            raise UsageError(
                "a GEMV requires n = 1, batch = 1 and contiguous vectors; create it with Gemv.of"
            )

    @property
    @override
    def family(self) -> str:
        return FAMILIES[PRECISIONS.index(self.precision)]

    @property
    def is_transposed(self) -> bool:
        return self.trans[0] == "T"

    @property
    def stored_shape(self) -> tuple[int, int]:
        """The M and N of the case's name."""
        return (self.k, self.m) if self.is_transposed else (self.m, self.k)

    @property
    @override
    def description(self) -> str:
        rows, columns = self.stored_shape
        return self.build_description([self.trans[0]], {"M": rows, "N": columns})
