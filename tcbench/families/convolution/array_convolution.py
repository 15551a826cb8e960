"""Convolutions as matrix products over unfolded images, for NumPy and CuPy, in the inputs' dtype."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from tcbench.common.dtypes import Array, ArrayModule
from tcbench.convolution.layout import ConvolutionGeometry

_MAX_UNFOLDED_ELEMENTS = 2**26  # per chunk


def convolve(
    geometry: ConvolutionGeometry, xp: ArrayModule, inputs: Mapping[str, Array], direction: str = "forward"
) -> Array:
    """Returns y, dx or dw, according to `direction`."""
    if direction == "forward":
        return _compute_forward(geometry, xp, inputs["x"], inputs["w"])
    if direction == "data_gradient":
        return _compute_data_gradient(geometry, xp, inputs["w"], inputs["dy"])
    return _compute_weight_gradient(geometry, xp, inputs["x"], inputs["dy"])


def _compute_forward(geometry: ConvolutionGeometry, xp: ArrayModule, x: Array, w: Array) -> Array:
    windows = _view_windows(geometry, xp, _pad_images(geometry, xp, x))
    filters = _reshape_to_matrices(geometry, _apply_flip(geometry, w), geometry.k)
    y = xp.empty((geometry.n, geometry.k, geometry.p, geometry.q), x.dtype)
    for chunk in _iterate_chunks(geometry):
        target = y.swapaxes(0, 1)[chunk]
        target[...] = (filters @ _unfold_windows(geometry, windows[chunk])).reshape(target.shape)
    return y


def _compute_data_gradient(geometry: ConvolutionGeometry, xp: ArrayModule, w: Array, dy: Array) -> Array:
    padded, dx = _allocate_padded_images(geometry, xp, dy.dtype)
    windows = _view_windows(geometry, xp, padded)
    filters = _reshape_to_matrices(geometry, _apply_flip(geometry, w), geometry.k).swapaxes(-1, -2)
    for chunk in _iterate_chunks(geometry):
        contributions = filters @ _reshape_to_matrices(geometry, dy.swapaxes(0, 1)[chunk], geometry.k)
        contributions = contributions.reshape(windows[chunk].shape)
        for r, s in product(range(geometry.r), range(geometry.s)):  # only different taps share a pixel
            pixels = windows[chunk][:, r, s]
            pixels += contributions[:, r, s]
    return xp.ascontiguousarray(dx)


def _compute_weight_gradient(geometry: ConvolutionGeometry, xp: ArrayModule, x: Array, dy: Array) -> Array:
    windows = _view_windows(geometry, xp, _pad_images(geometry, xp, x))
    dw = xp.zeros((geometry.k, geometry.group_channels, geometry.r, geometry.s), x.dtype)
    for chunk in _iterate_chunks(geometry):
        gradients = _reshape_to_matrices(geometry, dy.swapaxes(0, 1)[chunk], geometry.k)
        dw += (gradients @ _unfold_windows(geometry, windows[chunk]).swapaxes(-1, -2)).reshape(dw.shape)
    return xp.ascontiguousarray(_apply_flip(geometry, dw))


def _apply_flip(geometry: ConvolutionGeometry, filters: Array) -> Array:
    return filters[:, :, ::-1, ::-1] if geometry.flipped else filters


def _allocate_padded_images(
    geometry: ConvolutionGeometry, xp: ArrayModule, dtype: Any
) -> tuple[Array, Array]:
    """Returns zeroed padded images, and a view of their interior."""
    top, left = geometry.padding
    padded = xp.zeros((geometry.n, geometry.c, geometry.h + 2 * top, geometry.w + 2 * left), dtype)
    return padded, padded[:, :, top : top + geometry.h, left : left + geometry.w]


def _pad_images(geometry: ConvolutionGeometry, xp: ArrayModule, x: Array) -> Array:
    if not any(geometry.padding):
        return x
    padded, interior = _allocate_padded_images(geometry, xp, x.dtype)
    interior[...] = x
    return padded


def _view_windows(geometry: ConvolutionGeometry, xp: ArrayModule, padded: Array) -> Array:
    """Returns a C×R×S×N×P×Q view of the pixel that each tap reads for each element of y."""
    image, channel, row, column = padded.strides
    taps = (row * geometry.dilation[0], column * geometry.dilation[1])
    positions = (row * geometry.stride[0], column * geometry.stride[1])
    shape = (geometry.c, geometry.r, geometry.s, geometry.n, geometry.p, geometry.q)
    return xp.lib.stride_tricks.as_strided(padded, shape, (channel, *taps, image, *positions))


def _iterate_chunks(geometry: ConvolutionGeometry) -> Iterator[tuple[Any, ...]]:
    """Yields indices of complete images, or of rows of one image, for arrays whose last axes are N×P×Q."""
    rows = max(
        1, _MAX_UNFOLDED_ELEMENTS // (max(geometry.c * geometry.r * geometry.s, geometry.k) * geometry.q)
    )
    images = max(1, rows // geometry.p)
    for n, p in product(range(0, geometry.n, images), range(0, geometry.p, rows)):
        yield ..., slice(n, n + images), slice(p, p + rows), slice(None)


def _unfold_windows(geometry: ConvolutionGeometry, windows: Array) -> Array:
    return _reshape_to_matrices(geometry, windows, geometry.c * geometry.r * geometry.s)


def _reshape_to_matrices(geometry: ConvolutionGeometry, array: Array, rows: int) -> Array:
    """Returns a matrix per group. A single group has no batch axis, since batched GEMMs do not split K."""
    batch = (geometry.groups,) if geometry.groups > 1 else ()
    return array.reshape(*batch, rows // geometry.groups, -1)
