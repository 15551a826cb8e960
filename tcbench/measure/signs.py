"""Random sign changes that give a linear problem new inputs, and change its result in a known, exact way."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from tcbench.common.dtypes import Array, ArrayModule
from tcbench.common.sizes import ceil_div
from tcbench.core.problem import Operand, Problem, SignFlip

# A key is an integer of VECTOR_COUNT 64-bit words, one for each sign vector. A vector repeats after
# SIGN_PERIOD signs: a prime, so that it aligns with no tile size. The key 0 negates nothing.
VECTOR_COUNT = 8
SIGN_PERIOD = 61
KEY_BYTES = 8 * VECTOR_COUNT
_COLLISION_BITS = 20  # two calls of one reference get the same operand with a probability under 2^-20


def generate_key() -> int:
    """Independent of the run's seed, so that answers saved by an earlier run are of no use."""
    return secrets.randbits(8 * KEY_BYTES)


class SignTerm(NamedTuple):
    """Negates `index` if `vector` has bit `index // divisor % period % SIGN_PERIOD` set. Period 0 is none."""

    vector: int
    divisor: int
    period: int


@dataclass(frozen=True)
class StorageMatrix:
    """An operand as a row-major matrix in memory. An element's sign is its row's times its column's."""

    axes: tuple[int, ...]  # the operand's, outermost first
    rows: int
    columns: int
    row_stride: int
    row_terms: tuple[SignTerm, ...] = ()
    column_terms: tuple[SignTerm, ...] = ()

    @property
    def has_terms(self) -> bool:
        return bool(self.row_terms or self.column_terms)

    def compute_negated(self, key: int, xp: ArrayModule) -> Array:
        """Returns a `rows` × `columns` array that is true where `key` negates the element."""
        key_bytes = np.frombuffer(key.to_bytes(KEY_BYTES, "little"), np.uint8)
        bits = xp.asarray(np.unpackbits(key_bytes, bitorder="little"))
        rows, columns = xp.zeros(self.rows, np.uint8), xp.zeros(self.columns, np.uint8)
        for negated, terms in ((rows, self.row_terms), (columns, self.column_terms)):
            for vector, divisor, period in terms:
                group_count = ceil_div(negated.size, divisor)
                signs = bits[64 * vector :][xp.arange(group_count) % (period or group_count) % SIGN_PERIOD]
                negated ^= xp.broadcast_to(signs[:, None], (group_count, divisor)).ravel()[: negated.size]
        return (rows[:, None] ^ columns).view(np.bool)


def build_storage_matrices(problem: Problem) -> dict[str, StorageMatrix]:
    flips = problem.sign_flips
    vector_names = dict.fromkeys(flip.vector for each in flips.values() for flip in each)
    vectors = {name: index for index, name in enumerate(vector_names)}
    return {
        name: _build_storage_matrix(operand, flips.get(name, ()), vectors)
        for name, operand in problem.operands.items()
    }


def _build_storage_matrix(
    operand: Operand, flips: Sequence[SignFlip], vectors: Mapping[str, int]
) -> StorageMatrix:
    shape, strides = operand.shape, operand.strides
    axes = sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, -strides[axis]))
    has_columns = strides[axes[-1]] == 1
    row_axes = axes[:-1] if has_columns else axes
    rows, columns = prod(shape[axis] for axis in row_axes), shape[axes[-1]] if has_columns else 1
    row_stride = strides[row_axes[-1]] if rows > 1 else columns
    if operand.span - operand.offset != (rows - 1) * row_stride + columns:
        raise ValueError(f"an operand may be padded only between rows, got shape {shape}, strides {strides}")

    row_terms: list[SignTerm] = []
    column_terms: list[SignTerm] = []
    for flip in flips:
        axis = flip.axis % len(shape)
        is_row_axis = axis in row_axes
        inner_rows = (
            prod(shape[inner] for inner in row_axes[row_axes.index(axis) + 1 :]) if is_row_axis else 1
        )
        divisor, period = inner_rows * flip.group_size, _count_signs(flip, operand)
        is_repeated = divisor * period < (rows if is_row_axis else columns)
        term = SignTerm(vectors[flip.vector], divisor, period if is_repeated else 0)
        (row_terms if is_row_axis else column_terms).append(term)
    return StorageMatrix(tuple(axes), rows, columns, row_stride, tuple(row_terms), tuple(column_terms))


def _count_signs(flip: SignFlip, operand: Operand) -> int:
    return flip.period or ceil_div(operand.shape[flip.axis], flip.group_size)


def count_calls_per_reference(problem: Problem) -> int:
    """How many calls sign changes can give distinct inputs. 1 means that each call needs a new reference."""
    bit_counts = []
    for name, flips in problem.sign_flips.items():
        operand = problem.operands[name]
        if operand.role != "output":
            by_axis = dict.fromkeys((flip.axis for flip in flips), 1)
            for flip in flips:
                by_axis[flip.axis] = max(by_axis[flip.axis], min(_count_signs(flip, operand), SIGN_PERIOD))
            # Negating all of two axes changes nothing.
            bit_counts.append(1 + sum(sign_count - 1 for sign_count in by_axis.values()))
    return 1 << max(0, min(bit_counts, default=0) - _COLLISION_BITS) // 2
