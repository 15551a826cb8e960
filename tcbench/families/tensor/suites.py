"""The default sweep and the named suites of tensor operations."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from tcbench.core.family import SizeSampler
from tcbench.core.problem import Problem
from tcbench.core.suite import Suite
from tcbench.families.gemm.gemv.problem import Gemv
from tcbench.families.gemm.problem import TRANSPOSITIONS, Gemm
from tcbench.families.reductions.problem import PrefixSum, Reduction
from tcbench.families.tensor.operations import PROBLEM_CLASS_BY_OPERATION, tensor_problem
from tcbench.families.tensor.pointwise import Pointwise
from tcbench.families.tensor.reductions import Reduce, Scan
from tcbench.gemm.precisions import HGEMM, SGEMM

# Launch-bound, L2-resident and DRAM-bound: an fp16 operand has 8 KiB, 8 MiB and 128 MiB.
_TINY, _MEDIUM, _LARGE = (64, 64), (2048, 2048), (8192, 8192)
_QUARTER_OF_LARGE = (4096, 4096)  # for operations with 8-byte indices or host transfers


@dataclass(frozen=True)
class OperationSweep:
    """The Cartesian product of the fields, whose strings are space-separated lists.

    Empty `variants` selects every variant, and empty `dtypes` the default dtype.
    """

    operations: str
    shapes: Sequence[tuple[int, int]]
    dtypes: str = "fp16 fp32"
    variants: str = ""
    k_values: Sequence[int] = (0,)

    def __iter__(self) -> Iterator[Problem]:
        for operation in self.operations.split():
            variants = (
                self.variants.split() or PROBLEM_CLASS_BY_OPERATION[operation].TABLE[operation].variants
            )
            dtypes = self.dtypes.split() or [""]
            for dtype, variant, (rows, columns), k in product(dtypes, variants, self.shapes, self.k_values):
                yield tensor_problem(operation, rows, columns, dtype, variant, k)


def _make_default_suite(operations: Iterable[str], shape: tuple[int, int]) -> Suite:
    """Returns one problem per operation, with its default dtype and variant."""
    rows, columns = shape
    shapes = {"cross": (rows * columns // 3, 3)}
    return Suite([tensor_problem(name, *shapes.get(name, shape)) for name in operations])


_PRECISIONS = (HGEMM, SGEMM)
_SUBSUITES: dict[str, Iterable[Problem]] = {
    "copies": Suite(
        OperationSweep("copy", [_TINY, (512, 512), _MEDIUM, _QUARTER_OF_LARGE], variants="contiguous"),
        OperationSweep("copy", [_LARGE]),
        OperationSweep("copy", [_LARGE], "fp64 int32", "contiguous"),
        OperationSweep("to_fp16 to_fp32", [_TINY, _LARGE], "", "contiguous"),
        OperationSweep("cat", [_TINY, (8192, 4096)]),
    ),
    "transfers": OperationSweep("to_device to_host", [_TINY, (512, 512), _QUARTER_OF_LARGE], "fp32"),
    "pointwise": Suite(
        OperationSweep("cadd addcmul fill sigmoid lt_value", [_TINY, _MEDIUM, _LARGE], variants="contiguous"),
        OperationSweep("cadd addcmul", [_LARGE]),
        OperationSweep("cadd", [_LARGE], "fp64 int32", "contiguous"),
    ),
    "reductions": Suite(
        OperationSweep("sum", [_TINY, _MEDIUM, _LARGE]),
        OperationSweep("sum", [(2**21, 32), (64, 2**20)], variants="innermost"),
        OperationSweep("sum", [(2**17, 512), (64, 2**20)], variants="outer"),
        OperationSweep("sum", [_LARGE], "fp64 int32", "innermost"),
        OperationSweep("max_indices var norm cumsum", [_LARGE], variants="innermost outer"),
        OperationSweep("max_indices var norm cumsum", [_TINY], "fp32", "innermost outer"),
        [problem_class(_LARGE[0] * _LARGE[1], _LARGE[1]) for problem_class in (Reduction, PrefixSum)],
    ),
    "blas": Suite(
        [
            Gemm(2048, 2048, 2048, trans, precision=precision, beta=1)
            for precision in _PRECISIONS
            for trans in TRANSPOSITIONS
        ],
        [
            Gemm(2048, 2048, 2048, precision=precision, beta=1, lda=2056, ldb=2056, ldc=2056)
            for precision in _PRECISIONS
        ],
        [Gemm(32, 32, 32, batch=16384, precision=precision, beta=1) for precision in _PRECISIONS],
        [Gemv.of(*_LARGE, trans, precision, beta=1) for precision in _PRECISIONS for trans in "NT"],
        OperationSweep("dot", [_TINY, _LARGE]),
        OperationSweep("addr", [_LARGE], variants="contiguous transposed"),
    ),
    "sorts": Suite(
        OperationSweep("sort", [_TINY, (4096, 1024), (1024, 4096)], variants="innermost"),
        OperationSweep("sort", [_QUARTER_OF_LARGE], "fp32 int32", "whole"),
        OperationSweep("topk", [(4096, 1024), (1024, 4096)], variants="innermost", k_values=(8, 512)),
    ),
    "indexing": Suite(
        OperationSweep("index_select", [(2**17, 512)]),
        OperationSweep("index_add", [(2**17, 512)], "fp32"),
        OperationSweep("index_add", [(2**17, 512)], "fp16", "random"),
        OperationSweep("gather scatter", [_QUARTER_OF_LARGE]),
        OperationSweep("index_select index_add gather scatter", [_TINY], "fp32", "random"),
        OperationSweep("masked_fill masked_select", [_LARGE]),
        OperationSweep("masked_fill masked_select", [_TINY], "fp32", "half"),
    ),
    "random": OperationSweep("uniform normal bernoulli", [_TINY, _LARGE], "fp32"),
    "table": _make_default_suite([*Pointwise.TABLE, *Reduce.TABLE, *Scan.TABLE, "index_copy"], (1024, 1024)),
}

DEFAULT_SWEEPS = (
    _make_default_suite(["copy", "to_device", "sum", "index_select"], _MEDIUM),
    _make_default_suite(["cat", "cadd", "cumsum"], (1024, 2048)),
    _make_default_suite(["sort", "masked_fill", "uniform"], (512, 512)),
)
SUITES = {
    "tensor": Suite(*_SUBSUITES.values()),
    **{f"tensor_{name}": Suite(subsuite) for name, subsuite in _SUBSUITES.items()},
}

_WIDE_OPERATIONS = "copy to_device cat cadd sum cumsum sort gather masked_fill uniform"


def generate_wide_problems(sample_size: SizeSampler) -> Iterator[Problem]:
    for minimum, maximum in ((8, 64), (3000, 5000)):
        for operation in _WIDE_OPERATIONS.split():
            yield tensor_problem(operation, sample_size(minimum, maximum), sample_size(minimum, maximum))
