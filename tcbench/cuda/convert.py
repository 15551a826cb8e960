"""Converts device arrays between data types. CuPy's `astype` flushes FP32 subnormals and lacks fp8."""

from functools import cache
from math import prod

import numpy as np

from tcbench.common.dtypes import Array, DataType
from tcbench.cuda.kernel import Kernel

_ELEMENTS_PER_BLOCK = 2048


@cache
def get_conversion_kernel(source: DataType, target: DataType) -> Kernel:
    return Kernel("harness/convert.cu", "convert_all", FROM=source.cuda_type, TO=target.cuda_type)


def _allocate_array(shape: tuple[int, ...], data_type: DataType) -> Array:
    """Unlike `cupy.empty`, this supports fp8."""
    import cupy

    return cupy.ndarray(shape, data_type.dtype, cupy.cuda.alloc(prod(shape) * data_type.size))


def convert_array(values: Array, source: DataType, target: DataType) -> Array:
    """`values` is contiguous and holds the bits of `source` elements, whatever its dtype."""
    result = _allocate_array(values.shape, target)
    blocks = values.size // _ELEMENTS_PER_BLOCK + 1
    addresses = np.uint64(values.data.ptr), np.uint64(result.data.ptr)
    get_conversion_kernel(source, target).launch(blocks, *addresses, np.int64(values.size))
    return result
