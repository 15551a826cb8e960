"""A problem's arrays, inside guard bands, with a snapshot to restore them from and compare them with."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.common.sizes import round_up
from tcbench.core.problem import Expected, Operand, Problem, has_any
from tcbench.measure.signs import build_storage_matrices

GUARD_BYTES = 64 * 1024
_ALIGNMENT = 512


def compute_storage_bytes(operand: Operand) -> int:
    return 2 * GUARD_BYTES + round_up(operand.span * operand.data_type.size, _ALIGNMENT)


def _allocate_storage(sizes: Mapping[str, int], arena: Array | None, xp: ArrayModule) -> dict[str, Array]:
    """Allocates consecutively from `arena` while the sizes fit, and otherwise from the pool."""
    storages, used = {}, 0
    for name, size in sizes.items():
        if arena is not None and used + size <= arena.size:
            storages[name], used = arena[used : used + size], used + size
        else:
            storages[name] = xp.empty(size, np.uint8)
    return storages


class SavedSnapshot(NamedTuple):
    key: int
    values: list[Array]


class Buffers:
    """In host memory; `DeviceBuffers` are on the GPU. Guard bands, padding and fresh outputs hold NaN, or a
    huge integer. An `arena` of bytes serves one `Buffers` at a time.

    `on_host` says that the call uses NumPy arrays, which matters only on the GPU.
    """

    xp: ArrayModule = np
    stream: AbstractContextManager[Any] = nullcontext()  # the methods' caller makes it current

    def __init__(self, problem: Problem, arena: Array | None = None) -> None:
        self._operands = problem.operands
        self._matrices = build_storage_matrices(problem)
        self._snapshot = {
            name: self.xp.full(
                compute_storage_bytes(operand), 0x7F if operand.data_type.is_integer else 0xFF, np.uint8
            )
            for name, operand in self._operands.items()
        }
        self.storage = _allocate_storage(
            {name: each.size for name, each in self._snapshot.items()}, arena, self.xp
        )
        self._written = [name for name, operand in self._operands.items() if operand.role != "input"]
        self._updated = [name for name, operand in self._operands.items() if operand.role == "updated"]
        self._loaded: list[str] = []
        self._key = 0  # of the signs that the snapshot has

    def get_arrays(self, on_host: bool = False) -> dict[str, Array]:
        return {
            name: self._view_operand(self.storage, name, each.data_type.dtype)
            for name, each in self._operands.items()
        }

    def load(self, values: Mapping[str, Array]) -> None:
        """Rounds the values into the snapshot. A call sees them only after `stage`."""
        for name, generated in values.items():
            source = DataType.FP64 if generated.dtype == np.float64 else DataType.FP32
            bits = self._view_bits(self._snapshot, name)
            bits[...] = self._convert_array(generated, source, self._operands[name].data_type).view(
                bits.dtype
            )
        self._loaded, self._key = list(values), 0

    def stage(self, key: int = 0, on_host: bool = False) -> None:
        """Gives the inputs the loaded values with the signs of `key`, and poisons the outputs."""
        for name in self._loaded if key != self._key else ():
            if self._matrices[name].has_terms:
                bits = self._view_bits(self._snapshot, name)
                negated = self._get_negated(name, key ^ self._key)
                if self._operands[name].data_type.is_integer:
                    bits[...] = self.xp.where(negated, -bits, bits)
                else:
                    bits ^= negated * bits.dtype.type(1 << 8 * bits.itemsize - 1)
        self._key = key
        self.restore()

    def list_host_values(self) -> list[Array]:
        """The bytes between the guard bands of each operand, as a call on the host sees them."""
        return [storage[GUARD_BYTES:-GUARD_BYTES] for storage in self._get_host_storage().values()]

    def _get_host_storage(self) -> dict[str, Array]:
        return self.storage

    def save_snapshot(self) -> SavedSnapshot:
        return SavedSnapshot(
            self._key, [each[GUARD_BYTES:-GUARD_BYTES].copy() for each in self._snapshot.values()]
        )

    def load_snapshot(self, saved: SavedSnapshot) -> None:
        self._key = saved.key
        for snapshot, values in zip(self._snapshot.values(), saved.values, strict=True):
            snapshot[GUARD_BYTES:-GUARD_BYTES] = values

    def restore(self) -> None:
        self._restore_operands(self._operands)

    def restore_updated(self) -> None:
        """Resets the operands that a call both reads and writes, so that repeated calls do the same work."""
        self._restore_operands(self._updated)

    def _restore_operands(self, names: Iterable[str]) -> None:
        for name in names:
            self.xp.copyto(self.storage[name], self._snapshot[name])

    def read_inputs(self) -> dict[str, Array]:
        """The loaded values as they were rounded, in float64."""
        return {name: self._read_operand(self._snapshot, name) for name in self._loaded}

    def read_outputs(self) -> dict[str, Array]:
        """The written operands in float64, as they would be for the loaded values' own signs."""
        return {name: self._read_operand(self.storage, name) for name in self._written}

    def arrange_expected(self, expected: Mapping[str, Expected]) -> Mapping[str, Expected]:
        """The same values, in the memory layout that `capture` needs."""
        return expected

    def capture(self, on_host: bool, expected: Mapping[str, Expected] | None) -> dict[str, Array] | None:
        """Reads the outputs as a call left them, or returns None and leaves the check to `read_verdict`."""
        return self.read_outputs()

    def read_verdict(self) -> bool | None:
        """Whether what `capture` checked was correct; None if it checked nothing."""
        return None

    def find_illegal_write(self) -> str | None:
        """Describes a write to an input, padding or a guard band, or returns None. Restores all operands."""
        for name in self._written:
            self._view_bits(self.storage, name)[...] = self._view_bits(self._snapshot, name)
        for name, storage in self.storage.items():
            if has_any(storage.view(np.uint64) != self._snapshot[name].view(np.uint64)):
                is_inside = has_any(
                    self._view_bits(self.storage, name) != self._view_bits(self._snapshot, name)
                )
                self.restore()
                return f"changed its input {name}" if is_inside else f"wrote outside {name}"
        return None

    def _get_negated(self, name: str, key: int) -> Array:
        """True where `key` negates an element, in the operand's shape."""
        matrix, shape = self._matrices[name], self._operands[name].shape
        negated = matrix.compute_negated(key, self.xp).reshape([shape[axis] for axis in matrix.axes])
        return negated.transpose(np.argsort(matrix.axes).tolist())

    def _convert_array(self, values: Array, source: DataType, target: DataType) -> Array:
        values = np.ascontiguousarray(values)
        with np.errstate(invalid="ignore"):  # poison is NaN
            return values.view(np.uint8 if source is DataType.BOOL else source.dtype).astype(target.dtype)

    def _read_operand(self, storage: Mapping[str, Array], name: str) -> Array:
        bits = self._view_bits(storage, name).copy(order="C")
        values = self._convert_array(bits, self._operands[name].data_type, DataType.FP64).view(np.float64)
        if self._key and self._matrices[name].has_terms:
            values *= 1 - 2 * self._get_negated(name, self._key).view(np.int8)
        return values

    def _view_bits(self, storage: Mapping[str, Array], name: str) -> Array:
        return self._view_operand(storage, name, np.dtype(f"u{self._operands[name].data_type.size}"))

    def _view_operand(self, storage: Mapping[str, Array], name: str, dtype: np.dtype[Any]) -> Array:
        operand = self._operands[name]
        start = GUARD_BYTES + operand.offset * dtype.itemsize
        strides = tuple(stride * dtype.itemsize for stride in operand.strides)
        if isinstance(storage[name], np.ndarray):
            return np.ndarray(operand.shape, dtype, storage[name], start, strides)
        return self.xp.ndarray(operand.shape, dtype, storage[name].data + start, strides)
