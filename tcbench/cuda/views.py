"""Strided views of memory, and whether two of them overlap. Needs neither a GPU nor CuPy."""

from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tcbench.common.dtypes import DataType

_MAX_OVERLAP_SEARCH_STEPS: Any = 100_000


class View(NamedTuple):
    """Strides and `misalignment`, the address modulo VECTOR_BYTES, are in bytes."""

    data_type: DataType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int = 0

    @classmethod
    def make_contiguous(cls, data_type: DataType, shape: tuple[int, ...]) -> "View":
        return cls(data_type, shape, tuple(data_type.size * prod(shape[i + 1 :]) for i in range(len(shape))))

    def insert_axis(self, index: int) -> "View":
        """Returns a view with a new axis of length 1 before axis `index`."""
        shape, strides = self.shape, self.strides
        return self._replace(
            shape=(*shape[:index], 1, *shape[index:]), strides=(*strides[:index], 0, *strides[index:])
        )

    @property
    def extent(self) -> tuple[int, int]:
        """The half-open range of byte offsets from the first element that contains all elements."""
        offsets = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        begin = sum(offset for offset in offsets if offset < 0)
        return begin, sum(offset for offset in offsets if offset > 0) + self.data_type.size


def has_overlap(first: View, first_address: int, second: View, second_address: int) -> bool:
    """Whether two views share a byte. Views that only interleave, such as two column blocks, do not."""

    def wrap_address(view: View, address: int) -> np.ndarray[tuple[int, ...], np.dtype[np.void]]:
        # NumPy compares addresses and never dereferences them.
        interface = {"shape": view.shape, "strides": view.strides, "typestr": f"|V{view.data_type.size}"}
        return np.asarray(
            SimpleNamespace(__array_interface__=interface | {"data": (address, True), "version": 3})
        )

    try:
        arrays = wrap_address(first, first_address), wrap_address(second, second_address)
        return np.shares_memory(*arrays, max_work=_MAX_OVERLAP_SEARCH_STEPS)
    except np.exceptions.TooHardError:
        return True
