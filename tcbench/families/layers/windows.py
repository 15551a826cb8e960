"""Sliding windows along one axis, on NumPy or CuPy arrays. Used by pooling and LRN."""

from collections.abc import Iterator
from dataclasses import dataclass

from tcbench.common.dtypes import Array, ArrayModule
from tcbench.common.sizes import ceil_div

type _Index = tuple[slice, ...]


@dataclass(frozen=True)
class SlidingWindows:
    """`count` windows of `size` elements over `length` elements. The first starts at index -`padding`."""

    axis: int
    length: int
    count: int
    size: int
    padding: int = 0
    stride: int = 1

    def _iterate_taps(self) -> Iterator[tuple[_Index, _Index]]:
        """Yields, per offset in a window, the indices of the windows in bounds and of their elements."""
        leading_axes = (slice(None),) * self.axis
        min_offset = max(-self.padding, -(self.count - 1) * self.stride)
        for offset in range(min_offset, min(self.size - self.padding, self.length)):
            first = max(0, ceil_div(-offset, self.stride))
            end = min(self.count, ceil_div(self.length - offset, self.stride))
            if first < end:
                elements = slice(first * self.stride + offset, end * self.stride + offset, self.stride)
                yield (*leading_axes, slice(first, end)), (*leading_axes, elements)

    def _create_full(self, xp: ArrayModule, like: Array, length: int, value: float) -> Array:
        return xp.full((*like.shape[: self.axis], length, *like.shape[self.axis + 1 :]), value, like.dtype)

    def compute_sums(self, xp: ArrayModule, x: Array) -> Array:
        sums = self._create_full(xp, x, self.count, 0.0)
        for windows, elements in self._iterate_taps():
            sums[windows] += x[elements]
        return sums

    def compute_maxima(self, xp: ArrayModule, x: Array) -> Array:
        maxima = self._create_full(xp, x, self.count, -xp.inf)
        for windows, elements in self._iterate_taps():
            xp.maximum(maxima[windows], x[elements], out=maxima[windows])
        return maxima

    def compute_sum_gradient(self, xp: ArrayModule, dy: Array) -> Array:
        """The gradient of `compute_sums`: each element accumulates `dy` of every window that contains it."""
        dx = self._create_full(xp, dy, self.length, 0.0)
        for windows, elements in self._iterate_taps():
            dx[elements] += dy[windows]
        return dx

    def compute_max_gradient(self, xp: ArrayModule, x: Array, dy: Array) -> Array:
        """The gradient of `compute_maxima`: each window's `dy` goes to its first maximum."""
        maxima, remaining, dx = (
            self.compute_maxima(xp, x),
            dy.copy(),
            self._create_full(xp, dy, self.length, 0.0),
        )
        for windows, elements in self._iterate_taps():
            assigned = remaining[windows] * (x[elements] == maxima[windows])
            dx[elements] += assigned
            remaining[windows] -= assigned
        return dx
