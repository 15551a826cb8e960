"""Adapters for the CUDA arrays of CuPy, PyTorch and DLPack producers, and checks of array arguments."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple, override

import cupy
import ml_dtypes  # noqa: F401  (registers the NumPy dtypes "bfloat16" and "float8_e4m3fn")
import numpy as np

from tcbench.common.dtypes import Array, DataType
from tcbench.cuda.context import use_device
from tcbench.cuda.dlpack import export_array
from tcbench.cuda.kernel import workspace_allocator
from tcbench.cuda.views import View, has_overlap

_DLPACK_CUDA = 2
_DLPACK_DEFAULT_STREAM = 1  # the protocol forbids 0
_new_tuple = tuple.__new__


class ArrayLayout(NamedTuple):
    """An array's properties, excluding its address. Strides are in bytes."""

    dtype: Any  # the dtype object of the array's library
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: int
    is_negated: bool = False  # PyTorch's negative bit: the values are the negatives of those in memory


@dataclass(frozen=True, slots=True)  # slots are faster to read than the fields of a NamedTuple
class Footprint:
    """The memory of the argument `name`, with `view.extent` precomputed for `require_no_overlap`."""

    name: str
    view: View
    begin: int
    end: int

    @classmethod
    def from_view(cls, name: str, view: View) -> "Footprint":
        return cls(name, view, *view.extent)


class _TorchWorkspace(NamedTuple):
    ptr: int
    tensor: Array  # owns the memory


def find_data_type(dtype: Any) -> DataType | None:
    """Returns the `DataType` of a NumPy, CuPy or PyTorch dtype or dtype name, or None if it has none."""
    name = str(dtype).removeprefix("torch.") if _is_torch_object(dtype) else np.dtype(dtype).name
    return next((data_type for data_type in DataType if data_type.dtype_name == name), None)


def _is_torch_object(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor | torch.dtype)


class CuPyArrays:
    def describe_array(self, array: Array) -> tuple[ArrayLayout, int]:
        """Returns the layout and address. Avoids the slow NamedTuple constructor: it runs on every call."""
        data = array.data
        return _new_tuple(
            ArrayLayout, (array.dtype, array.shape, array.strides, data.device_id, False)
        ), data.ptr

    def use_stream(self, device: int) -> AbstractContextManager[Any]:
        """Makes `device`, and this library's stream and allocator, current for kernel launches."""
        return use_device(device)

    def allocate_array(self, shape: tuple[int, ...], data_type: DataType, device: int) -> tuple[Array, int]:
        """Returns an uninitialized array and its address."""
        array = cupy.ndarray(shape, data_type.dtype)
        return array, array.data.ptr

    def finalize_result(self, result: Array, first_input: Array) -> Array:
        return result


class TorchArrays(CuPyArrays):
    @override
    def describe_array(self, array: Array) -> tuple[ArrayLayout, int]:
        if array.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise ValueError("tcbench does not compute gradients; detach the tensor or use torch.no_grad()")
        element_size = array.element_size()
        strides = tuple([stride * element_size for stride in array.stride()])
        layout = ArrayLayout(array.dtype, tuple(array.shape), strides, array.get_device(), array.is_neg())
        return layout, array.data_ptr()

    @contextmanager
    @override
    def use_stream(self, device: int) -> Iterator[None]:
        with use_device(device):
            pointer = sys.modules["torch"].cuda.current_stream(device).cuda_stream
            # On exit, `with stream` would restore the enclosing `with`, and discard a stream set by `use()`.
            previous_stream = cupy.cuda.get_current_stream(device)
            token = workspace_allocator.set(partial(_allocate_torch_workspace, device))
            try:
                _wrap_external_stream(pointer, device).use()
                yield
            finally:
                workspace_allocator.reset(token)
                previous_stream.use()

    @override
    def allocate_array(self, shape: tuple[int, ...], data_type: DataType, device: int) -> tuple[Array, int]:
        torch = sys.modules["torch"]
        array = torch.empty(shape, dtype=getattr(torch, data_type.dtype_name), device=device)
        return array, array.data_ptr()

    @override
    def finalize_result(self, result: Array, first_input: Array) -> Array:
        # Autograd detects by the version counter that a tensor saved for backward was overwritten.
        sys.modules["torch"].autograd.graph.increment_version(result)
        return result


class DLPackArrays(CuPyArrays):
    """Any other library. Its work is ordered with CuPy's current stream before and after the call."""

    @override
    def describe_array(self, array: Array) -> tuple[ArrayLayout, int]:
        device = int(array.__dlpack_device__()[1])
        with use_device(device):
            stream = cupy.cuda.get_current_stream(device).ptr or _DLPACK_DEFAULT_STREAM
            dtype, shape, strides, address = export_array(array, stream)
        return ArrayLayout(dtype, shape, strides, device), address

    @override
    def finalize_result(self, result: Array, first_input: Array) -> Array:
        # The producer may free or reuse the inputs after the call, and does not track CuPy's stream.
        cupy.cuda.get_current_stream().synchronize()
        namespace = first_input.__array_namespace__() if hasattr(first_input, "__array_namespace__") else None
        return namespace.from_dlpack(result) if namespace and isinstance(result, cupy.ndarray) else result


_CUPY, _TORCH, _DLPACK = CuPyArrays(), TorchArrays(), DLPackArrays()


def get_array_library(array: Array, name: str) -> CuPyArrays:
    if isinstance(array, cupy.ndarray):
        return _CUPY
    if _is_torch_object(array):
        if array.is_cuda:
            return _TORCH
    elif hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == _DLPACK_CUDA:
        return _DLPACK
    type_name = f"{type(array).__module__}.{type(array).__name__}"
    raise TypeError(f"{name} must be an array on a CUDA device, got {type_name}")


def describe_matching_array(
    array: Array, name: str, library: CuPyArrays, device: int, first_name: str
) -> tuple[ArrayLayout, int]:
    """Returns the layout and address of `array`, which must match the first argument's library and device."""
    if get_array_library(array, name) is not library:
        raise TypeError(f"{first_name} and {name} must come from the same array library")
    layout, address = library.describe_array(array)
    if layout.device != device:
        raise ValueError(f"{name} must be on {first_name}'s device {device}, got device {layout.device}")
    return layout, address


def require_no_overlap(source: Footprint, source_address: int, out: Footprint, out_address: int) -> None:
    """Raises `ValueError` if the arrays share a byte. Only intersecting extents need the exact test."""
    if (
        source_address + source.begin < out_address + out.end
        and out_address + out.begin < source_address + source.end
        and has_overlap(source.view, source_address, out.view, out_address)
    ):
        raise ValueError(f"out must not overlap {source.name}; pass a separate array as out")


def _allocate_torch_workspace(device: int, size: int) -> _TorchWorkspace:
    """PyTorch reuses the memory only on the same stream. Graph capture uses the graph's private pool."""
    torch = sys.modules["torch"]
    tensor = torch.empty(size, dtype=torch.uint8, device=device)
    return _TorchWorkspace(tensor.data_ptr(), tensor)


@cache
def _wrap_external_stream(pointer: int, device: int) -> Any:
    if pointer == 0:
        return cupy.cuda.Stream.null
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, pointer)))
