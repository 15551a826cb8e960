"""The GEMM problem."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

from tcbench.common import validation
from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.common.errors import UsageError
from tcbench.common.sizes import VECTOR_BYTES
from tcbench.core.implementation import Arrays
from tcbench.core.names import format_description
from tcbench.core.problem import ArithmeticLimit, Expected, Operand, Problem, SignFlip
from tcbench.families.gemm import reference
from tcbench.gemm.layout import Binding, GemmLayout, Matrix
from tcbench.gemm.precisions import HGEMM, PRECISIONS_BY_NAME, SGEMM, Precision

TRANSPOSITIONS = ("NN", "NT", "TN", "TT")
_FLOPS_PER_WIDENED_ELEMENT = 64


@dataclass(frozen=True)
class Gemm(Problem):
    """C = alpha · A · B + beta · C. Storage is row-major, and "T" means that the transpose is stored.

    `trans` has one letter for A and one for B. The arrays `a`, `b` and `c` are M×K, K×N and M×N views of that
    storage, with a leading batch axis if `batch` > 1. A leading dimension (`lda`, `ldb`, `ldc`) of 0 means no
    padding. `offset` starts all three arrays that many elements after an aligned address. `precision` gives
    the input, accumulator and output types, and may be a name: "fp16", "bf16", "tf32", "fp8", "int8", "fp32",
    "fp64", "fp32_out" or "fp16_acc". FP8 also has the FP32 scalars `scale_a` and `scale_b`.

    Raises `UsageError` for an invalid field.
    """

    m: int
    n: int
    k: int
    trans: str = "NT"
    batch: int = 1
    precision: Precision = HGEMM
    alpha: float = 1.0
    beta: float = 0.0
    lda: int = 0
    ldb: int = 0
    ldc: int = 0
    offset: int = 0

    baseline = "cublas_best"

    def __post_init__(self) -> None:
        precision: Any = self.precision
        if not isinstance(precision, Precision):
            validation.require_choice("precision", precision, tuple(PRECISIONS_BY_NAME))
            object.__setattr__(self, "precision", PRECISIONS_BY_NAME[precision])
        for name, size in {"M": self.m, "N": self.n, "K": self.k, "batch": self.batch}.items():
            validation.require_integer(name, size)
        validation.require_choice("trans", self.trans, TRANSPOSITIONS)
        for name, scalar in {"alpha": self.alpha, "beta": self.beta}.items():
            if not math.isfinite(scalar):
                raise UsageError(f"{name} must be finite, got {scalar}")
            if self.precision.output.is_integer and scalar != int(scalar):
                raise UsageError(f"{self.family} is exact, so {name} must be an integer, got {scalar}")
        if self.offset < 0:
            raise UsageError(f"offset must not be negative, got {self.offset}")
        for name, row_length in self._row_lengths.items():
            if getattr(self, name) == row_length:
                object.__setattr__(self, name, 0)  # equal problems must have equal names
            elif getattr(self, name) and getattr(self, name) < row_length:
                raise UsageError(
                    f"{name} is {getattr(self, name)}, less than the stored row length {row_length}"
                )

    @property
    @override
    def family(self) -> str:
        return self.precision.family

    @property
    @override
    def description(self) -> str:
        return self.build_description(
            [self.trans, self.precision.variant], {"M": self.m, "N": self.n, "K": self.k}
        )

    def build_description(self, tags: list[str], sizes: Mapping[str, int]) -> str:
        """Returns the description from `tags`, `sizes` and the other fields with non-default values."""
        scalars = {"alpha": (self.alpha, 1), "beta": (self.beta, 0)}
        real_arguments = {name: value for name, (value, default) in scalars.items() if value != default}
        arguments = {
            **sizes,
            "batch": self.batch if self.batch > 1 else 0,
            **{name: getattr(self, name) for name in ("lda", "ldb", "ldc", "offset")},
        }
        return format_description(
            tags, real_arguments, {name: value for name, value in arguments.items() if value}
        )

    @override
    def find_unverifiable_reason(self) -> str | None:
        try:
            reference.compute_input_exponents(self.precision, self.k, self.alpha, self.beta)
        except UsageError as error:
            return str(error)
        return None

    @property
    @override
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k * self.batch

    @property
    @override
    def cpu_cost(self) -> float:
        """Narrow types must be widened for BLAS, which dominates the time of a skinny product."""
        widened = sum(operand.size for operand in self.operands.values() if operand.data_type.size < 4)
        return max(self.flops, _FLOPS_PER_WIDENED_ELEMENT * widened)

    @property
    @override
    def arithmetic_peak(self) -> tuple[str, int]:
        if self.precision == SGEMM:
            return "fp16", 3  # three fp16 products are the fastest known method with FP32 accuracy
        return "tf32" if self.precision.is_tf32 else str(self.precision.input), 1

    @property
    @override
    def arithmetic_limit(self) -> ArithmeticLimit:
        return ArithmeticLimit(self.flops, self.precision.peak_type_names)

    @property
    def _row_lengths(self) -> dict[str, int]:
        return {
            "lda": self.m if self.trans[0] == "T" else self.k,
            "ldb": self.k if self.trans[1] == "T" else self.n,
            "ldc": self.n,
        }

    @cached_property
    def layout(self) -> GemmLayout:
        def build_matrix(
            data_type: DataType, rows: int, columns: int, trans: str, leading_dimension: int
        ) -> Matrix:
            if trans == "T":
                return build_matrix(data_type, columns, rows, "N", leading_dimension).transposed
            row_stride = leading_dimension or columns
            batch_stride = rows * row_stride if self.batch > 1 else 0
            misalignment = self.offset * data_type.size % VECTOR_BYTES
            return Matrix(data_type, rows, columns, row_stride, 1, batch_stride, misalignment)

        return GemmLayout(
            self.precision,
            build_matrix(self.precision.input, self.m, self.k, self.trans[0], self.lda),
            build_matrix(self.precision.input, self.k, self.n, self.trans[1], self.ldb),
            build_matrix(self.precision.output, self.m, self.n, "N", self.ldc),
            self.batch,
            reads_c=self.beta != 0,
        )

    @cached_property
    @override
    def operands(self) -> Mapping[str, Operand]:
        def build_operand(matrix: Matrix, role: Any = "input") -> Operand:
            first_axis = 0 if self.batch > 1 else 1
            shape = (self.batch, matrix.rows, matrix.columns)
            strides = (matrix.batch_stride, matrix.row_stride, matrix.column_stride)
            return Operand(matrix.data_type, shape[first_axis:], strides[first_axis:], role, self.offset)

        operands = {
            "a": build_operand(self.layout.a),
            "b": build_operand(self.layout.b),
            "c": build_operand(self.layout.c, "updated" if self.beta else "output"),
        }
        if self.precision.input is DataType.FP8:
            operands |= dict.fromkeys(("scale_a", "scale_b"), Operand(DataType.FP32, (1,), (1,)))
        return operands

    @property
    def kernel_layout(self) -> GemmLayout:
        return self.layout

    def bind(self, arrays: Arrays) -> Binding:
        """Returns the addresses of this problem's device arrays, with its scalars."""
        addresses = {name: getattr(arrays, name).data.ptr for name in self.operands}
        return Binding(alpha=self.alpha, beta=self.beta, **addresses)

    @property
    @override
    def input_patterns(self) -> tuple[str, ...]:
        return () if self.precision.input.is_integer else ("integers", "permutation")

    @property
    @override
    def sign_flips(self) -> Mapping[str, tuple[SignFlip, ...]]:
        rows, columns = SignFlip("m", -2), SignFlip("n", -1)
        a_batch, b_batch = ((SignFlip(name, 0),) * (self.batch > 1) for name in ("a_batch", "b_batch"))
        return {
            "a": (*a_batch, rows, SignFlip("k", -1)),
            "b": (*b_batch, SignFlip("k", -2), columns),
            "c": (*a_batch, *b_batch, rows, columns),
        }

    @override
    def generate_inputs(self, pattern: str, xp: ArrayModule, rng: Any) -> Mapping[str, Array]:
        shapes = {name: operand.shape for name, operand in self.operands.items() if operand.role != "output"}
        return reference.generate_inputs(self.layout, self.alpha, self.beta, shapes, pattern, xp, rng)

    @override
    def compute_expected(
        self, pattern: str, xp: ArrayModule, inputs: Mapping[str, Array]
    ) -> Mapping[str, Expected]:
        return {"c": reference.compute_expected(self.layout, self.alpha, self.beta, pattern, xp, inputs)}
