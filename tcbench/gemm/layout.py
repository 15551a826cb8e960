"""The memory layout of a GEMM's operands, without their addresses. Kernel selection depends only on it."""

from collections.abc import Callable
from ctypes import Structure, c_double, c_int32, c_int64, c_uint64
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import gcd
from typing import NamedTuple

from tcbench.common.dtypes import DataType
from tcbench.common.sizes import SECTOR_BYTES, VECTOR_BYTES, round_up
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel
from tcbench.cuda.plan import Plan
from tcbench.gemm.precisions import Precision

# The number of bindings for which a plan caches its packed kernel parameters, to save host time.
PARAMS_CACHE_SIZE = 32


@dataclass(frozen=True)
class Matrix:
    """A batch of matrices. Strides are in elements; a `batch_stride` of 0 broadcasts one matrix."""

    data_type: DataType
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    batch_stride: int = 0
    misalignment: int = 0  # the address modulo VECTOR_BYTES

    @cached_property
    def transposed(self) -> "Matrix":
        return replace(
            self,
            rows=self.columns,
            columns=self.rows,
            row_stride=self.column_stride,
            column_stride=self.row_stride,
        )

    @property
    def leading_bytes(self) -> int:
        """The leading dimension in bytes: the distance between contiguous rows or columns."""
        return max(self.row_stride, self.column_stride) * self.data_type.size

    @property
    def is_sector_misaligned(self) -> bool:
        """Whether some contiguous rows or columns do not start on a sector boundary."""
        return self.leading_bytes % SECTOR_BYTES > 0

    def compute_byte_offset(self, row: int, column: int) -> int:
        """Returns the byte offset of the element at (`row`, `column`)."""
        return (row * self.row_stride + column * self.column_stride) * self.data_type.size

    @property
    def padded_columns(self) -> int:
        return round_up(self.columns, VECTOR_BYTES // self.data_type.size)

    @cached_property
    def vector(self) -> int:
        """The maximum length of the aligned vectors that all rows divide into; 0 if rows are strided."""
        element_bytes = self.data_type.size
        counts = (self.misalignment // element_bytes, self.columns, self.row_stride, self.batch_stride)
        return gcd(VECTOR_BYTES // element_bytes, *counts) if self.column_stride == 1 else 0

    @cached_property
    def has_aligned_rows(self) -> bool:
        return self.get_aligned_row_major_view() is not None

    @property
    def is_aligned(self) -> bool:
        return self.has_aligned_rows or self.transposed.has_aligned_rows

    def get_aligned_row_major_view(self) -> "Matrix | None":
        """Returns an equivalent matrix with contiguous, 16-byte aligned rows, or None if there is none."""
        # The stride of an axis of length 1 is never used, so any value is valid.
        row_stride = self.padded_columns if self.rows == 1 else self.row_stride
        is_contiguous = self.column_stride == 1 or self.columns == 1
        vector_length = VECTOR_BYTES // self.data_type.size
        is_aligned = not (
            self.misalignment or row_stride % vector_length or self.batch_stride % vector_length
        )
        if is_contiguous and is_aligned and row_stride >= self.columns and self.batch_stride >= 0:
            return replace(self, row_stride=row_stride, column_stride=1)
        return None


class Binding(NamedTuple):
    """The per-call arguments: device addresses and scalars. A scale address of 0 means no scale."""

    a: int
    b: int
    c: int
    alpha: float = 1.0
    beta: float = 0.0
    scale_a: int = 0
    scale_b: int = 0


class MatrixArguments(Structure):
    _fields_ = (
        ("data", c_uint64),
        ("row_stride", c_int64),
        ("column_stride", c_int64),
        ("batch_stride", c_int64),
    )


class GemmArguments(Structure):
    """See kernels/gemm/arguments.cuh."""

    _fields_ = (
        *((name, MatrixArguments) for name in ("a", "b", "c")),
        *((name, c_uint64) for name in ("scale_a", "scale_b")),
        *((name, c_double) for name in ("alpha", "beta")),
        *((name, c_int32) for name in ("m", "n", "k", "batch")),
    )


@dataclass(frozen=True)
class GemmLayout:
    """C (M×N) = alpha · scale_a · scale_b · A (M×K) · B (K×N) + beta · C, `batch` times."""

    precision: Precision
    a: Matrix
    b: Matrix
    c: Matrix
    batch: int = 1
    reads_c: bool = False  # whether beta may be nonzero
    follows_packing: bool = False  # whether a packing kernel precedes this launch and may overlap it
    precedes_repair: bool = False  # whether convolution/group_repair.py's kernel follows and may overlap it
    is_split_k: bool = False  # whether the batch entries are the K splits of one GEMM; see split_k.py

    @property
    def transposed(self) -> "GemmLayout":
        """The equivalent layout of Cᵀ = Bᵀ · Aᵀ. Its bindings have `a` and `b` exchanged."""
        return replace(self, a=self.b.transposed, b=self.a.transposed, c=self.c.transposed)

    def resize_output(self, m: int, n: int) -> "GemmLayout":
        """Returns the layout that computes an `m`×`n` submatrix of C."""
        a, b, c = replace(self.a, rows=m), replace(self.b, columns=n), replace(self.c, rows=m, columns=n)
        return replace(self, a=a, b=b, c=c)

    @property
    def m(self) -> int:
        return self.a.rows

    @property
    def n(self) -> int:
        return self.b.columns

    @property
    def k(self) -> int:
        return self.a.columns

    @property
    def flops_per_matrix(self) -> int:
        """The FLOP count of one batch entry."""
        return 2 * self.m * self.n * self.k

    @property
    def a_is_k_major(self) -> bool:
        return self.a.column_stride == 1

    @property
    def b_is_k_major(self) -> bool:
        return self.b.row_stride == 1

    @property
    def defines(self) -> dict[str, str | int]:
        """The macros that kernels/gemm/arguments.cuh reads."""
        return {
            "INPUT": self.precision.input.cuda_type,
            "ACCUMULATOR": self.precision.accumulator.cuda_type,
            "OUTPUT": self.precision.output.cuda_type,
            "A_K_MAJOR": int(self.a_is_k_major),
            "B_K_MAJOR": int(self.b_is_k_major),
        }

    def build_arguments(self, binding: Binding) -> GemmArguments:
        a, b, c = self.a, self.b, self.c
        return GemmArguments(
            (binding.a, a.row_stride, a.column_stride, a.batch_stride),
            (binding.b, b.row_stride, b.column_stride, b.batch_stride),
            (binding.c, c.row_stride, c.column_stride, c.batch_stride),
            *(binding.scale_a, binding.scale_b, binding.alpha, binding.beta),
            *(a.rows, b.columns, a.columns, self.batch),
        )


type GemmPlanner = Callable[[GemmLayout, Gpu], Plan[Binding]]  # may raise Unsupported


def plan_single_launch(label: str, kernel: Kernel, block_count: int, layout: GemmLayout) -> Plan[Binding]:
    """Returns a plan that launches `kernel`, whose only parameter is the `GemmArguments` of `layout`."""

    @lru_cache(PARAMS_CACHE_SIZE)
    def pack_arguments(binding: Binding) -> bytes:
        return bytes(layout.build_arguments(binding))

    return Plan(label, (kernel,), lambda binding: kernel.launch(block_count, pack_arguments(binding)))
