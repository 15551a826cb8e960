"""Packs the parameter structs of the convolution kernels."""

from collections.abc import Callable
from ctypes import Structure
from functools import lru_cache

from tcbench.gemm.layout import PARAMS_CACHE_SIZE


def make_params_packer(structure: type[Structure], **constant_fields: object) -> Callable[..., bytes]:
    """Returns a cached function that packs `structure`, given the leading fields that vary between calls."""

    @lru_cache(PARAMS_CACHE_SIZE)
    def pack_params(*leading_fields: int) -> bytes:
        return bytes(structure(*leading_fields, **constant_fields))

    return pack_params
