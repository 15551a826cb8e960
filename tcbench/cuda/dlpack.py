"""Reads an array's layout from its DLPack capsule. CuPy's importer rejects float8, and changes the device."""

import ctypes
from math import prod
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (registers the NumPy dtypes "bfloat16" and "float8_e4m3fn")
import numpy as np

from tcbench.common.dtypes import Array

_MAX_VERSION = (1, 1)
_VERSIONED_NAME = b"dltensor_versioned"
_VERSIONED_HEADER_BYTES = 32  # the fields of DLManagedTensorVersioned before its DLTensor
_DTYPE_NAMES = {  # by DLDataTypeCode
    0: "int{bits}",
    1: "uint{bits}",
    2: "float{bits}",
    4: "bfloat{bits}",
    5: "complex{bits}",
    6: "bool",
    10: "float8_e4m3fn",
    12: "float8_e5m2",
}
# Private prototypes, because other libraries share the attributes of `ctypes.pythonapi`.
_get_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype_code", ctypes.c_uint8),
        ("dtype_bits", ctypes.c_uint8),
        ("dtype_lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class ExportedArray(NamedTuple):
    """Strides are in bytes. `address` is valid for the lifetime of the exporting array."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int


def export_array(array: Array, stream: int | None) -> ExportedArray:
    """Returns the layout of `array`. The producer makes `stream` wait for pending writes to it."""
    try:
        capsule = array.__dlpack__(stream=stream, max_version=_MAX_VERSION, copy=False)
    except TypeError:  # a producer that predates DLPack 1.0
        capsule = array.__dlpack__(stream=stream)
    # The capsule is not marked as consumed, so its destructor releases the tensor.
    name = _get_capsule_name(capsule)
    header_bytes = _VERSIONED_HEADER_BYTES if name == _VERSIONED_NAME else 0
    tensor = _DLTensor.from_address(_get_capsule_pointer(capsule, name) + header_bytes)
    if tensor.dtype_code not in _DTYPE_NAMES or tensor.dtype_lanes != 1:
        raise TypeError(f"unsupported DLPack dtype: code {tensor.dtype_code}, {tensor.dtype_lanes} lanes")
    dtype = np.dtype(_DTYPE_NAMES[tensor.dtype_code].format(bits=tensor.dtype_bits))
    axes = range(tensor.ndim)
    shape = tuple(tensor.shape[axis] for axis in axes)
    strides = (tensor.strides[axis] if tensor.strides else prod(shape[axis + 1 :]) for axis in axes)
    byte_strides = tuple(stride * dtype.itemsize for stride in strides)
    return ExportedArray(dtype, shape, byte_strides, tensor.data + tensor.byte_offset)
