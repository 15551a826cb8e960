"""A problem defines what to compute, its cost, and how to verify a result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod, sqrt
from typing import Any, ClassVar, Literal, NamedTuple, Self

from tcbench.common.dtypes import Array, ArrayModule, DataType

type Role = Literal["input", "output", "updated"]


def compute_norm(values: Array) -> float:
    """Returns the Euclidean norm of all elements."""
    return sqrt(float((values * values).sum()))


def has_any(flags: Array) -> bool:
    """CuPy's `any` takes seconds to compile, whereas its `max` of bytes is precompiled."""
    return flags.size > 0 and bool(flags.view("uint8").max())


def compute_norm_margin(elements: int) -> float:
    """Returns the factor on the bound of an error's norm, which is a noisy statistic in a small output."""
    return 1 + 8 / sqrt(elements)


@dataclass(frozen=True)
class Operand:
    """An array that the harness allocates. Strides and the offset from an aligned address count elements.

    With `host_memory`, a GPU implementation also gets it as a NumPy array, and is timed on the host.
    """

    data_type: DataType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    role: Role = "input"
    offset: int = 0
    host_memory: Literal["pinned", "pageable"] | None = None

    @classmethod
    def contiguous(cls, data_type: DataType, shape: tuple[int, ...], role: Role = "input") -> Self:
        return cls(data_type, shape, tuple(prod(shape[axis + 1 :]) for axis in range(len(shape))), role)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> int:
        """Elements from the aligned address to just past the last one, padding included."""
        return self.offset + 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))


@dataclass(frozen=True)
class Expected:
    """An output's float64 reference, with bounds on each element's error and on the error's norm.

    If many outputs are correct, `derive` computes a property such as a mean from the float64 outputs by name.
    That property is compared with `values`, and does not contribute to the `error` counter.
    """

    values: Array
    element_bound: Array | float
    norm_bound: float = float("inf")
    derive: Callable[[Mapping[str, Array]], Array] | None = None


class SignFlip(NamedTuple):
    """Multiplies index i of an operand's `axis` by sign `i // group_size % period` of a named random vector.

    A `period` of 0 means none.
    """

    vector: str
    axis: int
    group_size: int = 1
    period: int = 0


class ArithmeticLimit(NamedTuple):
    """No correct kernel needs fewer than `operations`, or does them faster than the best of `peaks`."""

    operations: int
    peaks: tuple[str, ...]


class Problem(ABC):
    """Subclasses are frozen dataclasses: equal problems mean equal work."""

    baseline: ClassVar[str]  # the name of the implementation that `speedup` is relative to
    timed_pattern = "normal"

    @property
    @abstractmethod
    def family(self) -> str: ...

    @property
    @abstractmethod
    def description(self) -> str:
        """The part of a case's name after the implementation: tags, then integer arguments."""

    @property
    @abstractmethod
    def flops(self) -> int: ...

    @property
    def arithmetic_peak(self) -> tuple[str, int]:
        """The name of the peak that bounds the arithmetic, and its operations for each of `flops`.

        By default there are none, so memory traffic alone sets the roofline time.
        """
        return "fp32", 0

    @property
    def arithmetic_limit(self) -> ArithmeticLimit | None:
        """Bounds the time that a correct measurement can show. By default nothing does."""
        return None

    @property
    def cpu_cost(self) -> float:
        """What `--cpu-budget` limits: the FLOPs of a matrix product with the same CPU time."""
        return self.flops

    @property
    def scratch_elements(self) -> int:
        """The reference's temporary elements that do not scale with the operands, for the memory check."""
        return 0

    @property
    def items(self) -> int | None:
        """The items that a call processes, such as a sort's keys, where FLOPs and bytes are no measure."""
        return None

    @property
    @abstractmethod
    def operands(self) -> Mapping[str, Operand]: ...

    @property
    @abstractmethod
    def input_patterns(self) -> tuple[str, ...]:
        """The input patterns, besides `timed_pattern`, on which every implementation is verified."""

    @property
    def sign_flips(self) -> Mapping[str, tuple[SignFlip, ...]]:
        """By operand, sign changes that map a correct answer to a correct answer with the same error bounds.

        One reference then serves many timed calls. Without them, each gets new values and a new reference.
        """
        return {}

    def find_unverifiable_reason(self) -> str | None:
        """Returns why no inputs can verify this problem, whose cases are then skipped."""
        return None

    @abstractmethod
    def generate_inputs(self, pattern: str, xp: ArrayModule, rng: Any) -> Mapping[str, Array]:
        """Returns float32 or float64 values for each operand that is read. The harness rounds them."""

    @abstractmethod
    def compute_expected(
        self, pattern: str, xp: ArrayModule, inputs: Mapping[str, Array]
    ) -> Mapping[str, Expected]:
        """Returns the reference of each written operand, given the rounded `inputs` in float64.

        Additional entries with `derive` are named for the property that they check.
        """

    @property
    def has_host_operands(self) -> bool:
        return any(operand.host_memory for operand in self.operands.values())

    @property
    def bytes(self) -> int:
        """The minimum traffic: every input read once and every output written once."""
        return sum(
            operand.size * operand.data_type.size * (2 if operand.role == "updated" else 1)
            for operand in self.operands.values()
        )
