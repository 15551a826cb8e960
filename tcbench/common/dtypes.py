"""The data types of array elements."""

from enum import Enum
from functools import cached_property
from typing import Any, override

import numpy as np

type Array = Any  # NumPy's or CuPy's
type ArrayModule = Any  # numpy or cupy


class DataType(Enum):
    """A storage type: its NumPy and CUDA C++ names, its size in bytes, and its significand width in bits."""

    FP8 = ("float8_e4m3fn", "__nv_fp8_e4m3", 1, 4)
    FP16 = ("float16", "__half", 2, 11)
    BF16 = ("bfloat16", "__nv_bfloat16", 2, 8)
    FP32 = ("float32", "float", 4, 24)
    FP64 = ("float64", "double", 8, 53)
    INT8 = ("int8", "int8_t", 1, 7)
    INT32 = ("int32", "int32_t", 4, 31)
    INT64 = ("int64", "int64_t", 8, 63)
    BOOL = ("bool", "uint8_t", 1, 1)  # converted as a byte, so that only 0 and 1 pass verification

    def __init__(self, dtype_name: str, cuda_type: str, size: int, significand_bits: int) -> None:
        self.dtype_name, self.cuda_type, self.size = dtype_name, cuda_type, size
        self.is_integer = "float" not in dtype_name
        self.significand_bits = significand_bits
        self.roundoff: float = 0.0 if self.is_integer else 2.0**-significand_bits

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        import ml_dtypes  # slow to import, and listing cases does not need it

        return np.dtype(getattr(ml_dtypes, self.dtype_name, self.dtype_name))

    @cached_property
    def min_subnormal(self) -> float:
        """The spacing of subnormal values, which bounds the rounding error near zero."""
        import ml_dtypes

        return 0.0 if self.is_integer else float(ml_dtypes.finfo(self.dtype).smallest_subnormal)

    @override
    def __str__(self) -> str:
        return self.name.lower()
