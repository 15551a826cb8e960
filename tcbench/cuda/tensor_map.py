"""Encodes TMA tensor maps. A box has rows of 128 bytes, and uses the 128-byte swizzle in shared memory."""

import ctypes
from functools import lru_cache
from typing import NamedTuple

from tcbench.common.sizes import LINE_BYTES
from tcbench.cuda.driver import check_status

TENSOR_MAP_ALIGNMENT = 64
# The limits of an im2col map with two spatial axes, and of the instruction that loads from it.
CORNER_RANGE, MAX_TAP_OFFSET, MAX_TRAVERSAL_STRIDE = range(-128, 128), 255, 8


class TensorMap(ctypes.Structure):
    """A CUtensorMap. See kernels/hopper/tma.cuh."""

    _fields_ = (("opaque", ctypes.c_uint64 * 16),)


class TensorShape(NamedTuple):
    """A batch of matrices with contiguous rows, and the box that one copy transfers. Strides are in bytes."""

    element_bytes: int
    columns: int
    rows: int
    batch: int
    row_stride: int
    batch_stride: int
    box_rows: int
    rounds_to_tf32: bool = False
    prefetches_l2: bool = True  # whether each 128-byte load also fetches the next 128 bytes into L2


class ImageShape(NamedTuple):
    """NHWC images. One copy transfers a 128-byte line for each of `box_rows` filter window positions.

    Pairs are (x, y). The window's corner starts at the offset `first_corner` from the first pixel, advances
    by `traversal_strides`, and stops at or before the offset `last_corner` from the last pixel.
    """

    element_bytes: int
    channels: int
    width: int
    height: int
    images: int
    pixel_stride: int  # in bytes
    first_corner: tuple[int, int]
    last_corner: tuple[int, int]
    traversal_strides: tuple[int, int]
    box_rows: int
    prefetches_l2: bool = True


@lru_cache(maxsize=4096)
def encode_tensor_map(address: int, shape: TensorShape | ImageShape) -> TensorMap:
    from cuda.bindings import driver as cu

    line_elements = LINE_BYTES // shape.element_bytes
    data_type = f"UINT{8 * shape.element_bytes}"
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[object, ...]
    if isinstance(shape, TensorShape):
        encode, data_type = cu.cuTensorMapEncodeTiled, "TFLOAT32" if shape.rounds_to_tf32 else data_type
        sizes, strides = (shape.columns, shape.rows, shape.batch), (shape.row_stride, shape.batch_stride)
        box, traversal_strides = (
            ([cu.cuuint32_t(size) for size in (line_elements, shape.box_rows, 1)],),
            [1, 1, 1],
        )
    else:
        encode, row_stride = cu.cuTensorMapEncodeIm2col, shape.width * shape.pixel_stride
        sizes = shape.channels, shape.width, shape.height, shape.images
        strides = shape.pixel_stride, row_stride, shape.height * row_stride
        box = list(shape.first_corner), list(shape.last_corner), line_elements, shape.box_rows
        traversal_strides = [1, *shape.traversal_strides, 1]
    promotion_bytes = LINE_BYTES * (2 if shape.prefetches_l2 else 1)
    encoded = check_status(
        *encode(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{data_type}"),
            len(sizes),
            address,
            [cu.cuuint64_t(size) for size in sizes],
            [cu.cuuint64_t(stride) for stride in strides],
            *box,
            [cu.cuuint32_t(stride) for stride in traversal_strides],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            getattr(cu.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{promotion_bytes}B"),
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return TensorMap.from_buffer_copy(TensorMap.from_address(encoded.getPtr()))
