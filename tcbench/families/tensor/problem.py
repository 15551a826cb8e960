"""The base class of tensor problems. Each family is a subclass with a table of `OperationSpec` by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, override

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.common.errors import UsageError
from tcbench.core.implementation import Call
from tcbench.core.problem import Problem

type Function = Callable[..., Any]

FLOAT_DTYPES = ("fp32", "fp16", "fp64")
NUMERIC_DTYPES = (*FLOAT_DTYPES, "int32")
MAX_ELEMENT_COUNT = 2**40
_CPU_FLOPS_PER_BYTE = 100  # approximate ratio of a CPU's GEMM throughput to NumPy's memory bandwidth


@dataclass(frozen=True)
class OperationSpec:
    """Defines an operation. Both functions take the library module, then the operands.

    `array_function` is for NumPy and CuPy. The first entries of `variants` and `dtypes` are the defaults.
    """

    array_function: Function
    torch_function: Function
    variants: tuple[str, ...]
    dtypes: tuple[str, ...]


@dataclass(frozen=True)
class TensorProblem[SpecT: OperationSpec](Problem):
    """An operation on a `rows` × `columns` matrix. `variant` selects the layout, axis or access pattern."""

    operation: str
    rows: int
    columns: int
    dtype: str = ""
    variant: str = ""

    baseline = "cupy"
    FAMILY: ClassVar[str]
    TABLE: ClassVar[Mapping[str, Any]]

    def __post_init__(self) -> None:
        self.check_argument(self.operation in self.TABLE, f"operation must be one of {', '.join(self.TABLE)}")
        for name in ("rows", "columns"):
            size = getattr(self, name)
            self.check_argument(
                type(size) is int and size > 0, f"{name} must be a positive integer, got {size!r}"
            )
        self.check_argument(
            self.element_count <= MAX_ELEMENT_COUNT,
            f"rows * columns must be at most {MAX_ELEMENT_COUNT}, got {self.element_count}",
        )
        for name, choices in {"dtype": self.spec.dtypes, "variant": self.spec.variants}.items():
            choice = getattr(self, name) or choices[0]
            self.check_argument(
                choice in choices, f"{name} must be one of {', '.join(choices)}, got {choice!r}"
            )
            object.__setattr__(self, name, choice)  # defaulted and explicit values give equal problems

    def check_argument(self, is_valid: bool, message: str) -> None:
        if not is_valid:
            raise UsageError(f"{self.operation}: {message}")

    @property
    def spec(self) -> SpecT:
        spec: SpecT = self.TABLE[self.operation]
        return spec

    @property
    def data_type(self) -> DataType:
        return DataType[self.dtype.upper()]

    @property
    def accumulator(self) -> DataType:
        """The data type of accumulators and of function evaluation."""
        return {DataType.FP16: DataType.FP32, DataType.INT32: DataType.INT64}.get(
            self.data_type, self.data_type
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, self.columns

    @property
    def element_count(self) -> int:
        return self.rows * self.columns

    @property
    @override
    def family(self) -> str:
        return self.FAMILY

    @property
    @override
    def description(self) -> str:
        return f"{self.operation}/{self.dtype}/{self.variant}/rows:{self.rows}/columns:{self.columns}"

    @property
    @override
    def flops(self) -> int:
        return 0

    @property
    @override
    def cpu_cost(self) -> float:
        return _CPU_FLOPS_PER_BYTE * self.bytes

    @property
    @override
    def input_patterns(self) -> tuple[str, ...]:
        return ()

    def bind_call(self, function: Function, library: Any, operands: Sequence[Array]) -> Call:
        """Returns the timed call of a function of `spec`. `operands` is ordered like `self.operands`."""
        return partial(function, library, *operands)

    def generate_uniform(self, xp: ArrayModule, rng: Any, shape: tuple[int, ...]) -> Array:
        return rng.random(shape, dtype=self._get_sample_dtype(xp))

    def generate_normal(self, xp: ArrayModule, rng: Any, shape: tuple[int, ...]) -> Array:
        """For an integer type, returns integers with a standard deviation of 100."""
        values = rng.standard_normal(shape, dtype=self._get_sample_dtype(xp))
        return xp.rint(values * 100) if self.data_type.is_integer else values

    def _get_sample_dtype(self, xp: ArrayModule) -> Any:
        return xp.float64 if self.data_type is DataType.FP64 else xp.float32


def store_values(out: Array, values: Array) -> None:
    out[...] = values
