"""A kernel that compiles and loads on first use, and launches through `cupy.RawModule`."""

import ctypes
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tcbench.cuda.compiler import Source, compile_source
from tcbench.cuda.device import get_gpu
from tcbench.cuda.driver import check_status
from tcbench.cuda.params import ASSERTIONS_MACRO, generate_assertions

type Grid = int | tuple[int, ...]

# Replaces CuPy's pool in `allocate_workspace`. It takes a size in bytes, and returns an object with `ptr`.
workspace_allocator: ContextVar[Callable[[int], Any] | None] = ContextVar("workspace_allocator", default=None)


class LoadedKernel(NamedTuple):
    function: Any  # cupy.cuda.Function
    block: tuple[int]
    shared_bytes: int


class Kernel:
    """The `extern "C"` function `entry` of a file, with macros. The file declares its `LAUNCH_SHAPE`.

    The file fails to compile unless its structs match the structures in `params`. Constructing a kernel needs
    no GPU. It runs on the current device and CuPy's current stream.
    """

    def __init__(
        self, file: str | Path, entry: str, *params: type[ctypes.Structure], **defines: str | int
    ) -> None:
        if params:
            defines[ASSERTIONS_MACRO] = generate_assertions(*params)
        self.source = Source(str(file), tuple(sorted(defines.items())))
        self.entry = entry

    def load(self) -> LoadedKernel:
        return _load_kernel(self, _import_cupy().cuda.runtime.getDevice())

    def launch(self, blocks: Grid, *arguments: Any) -> None:
        """Arguments are CuPy arrays, NumPy scalars, or `bytes` for a struct passed by value."""
        if len(arguments) == 1 and type(arguments[0]) is bytes:
            _bind_struct_launch(self, _import_cupy().cuda.runtime.getDevice(), blocks, arguments[0])()
        else:
            _bind_launch(self.load(), blocks, arguments)()

    def launch_chained(self, blocks: Grid, *structs: bytes, early: bool = False) -> None:
        """Launches through the driver, in half of CuPy's host time, for calls with several launches.

        `early` enables programmatic dependent launch on sm_90 or later: see `wait_for_previous_kernel`.
        """
        cuda = _import_cupy().cuda
        device = cuda.runtime.getDevice()
        stream = cuda.get_current_stream(device).ptr
        check_status(*_bind_driver_launch(self, device, stream, blocks, structs, early)[0]())


def allocate_workspace(size: int) -> Any:
    """Allocates `size` bytes for one call. CuPy's pool reuses them only on the same stream."""
    if allocator := workspace_allocator.get():
        return allocator(size)
    cuda = _import_cupy().cuda
    stream = cuda.get_current_stream()
    if stream.ptr and stream.is_capturing():
        # The pool would reuse the memory while the graph still needs it, so the graph must own the
        # allocation.
        return cuda.malloc_async(size)
    return cuda.alloc(size)


@cache
def _import_cupy() -> Any:
    import cupy

    return cupy


def _bind_launch(kernel: LoadedKernel, blocks: Grid, arguments: tuple[Any, ...]) -> Callable[[], None]:
    values = tuple([np.frombuffer(a, f"V{len(a)}") if type(a) is bytes else a for a in arguments])
    grid = blocks if isinstance(blocks, tuple) else (blocks,)
    return partial(kernel.function, grid, kernel.block, values, kernel.shared_bytes)


# Repeated calls have equal arguments, and converting them takes longer than the launch.
@lru_cache(maxsize=1024)
def _bind_struct_launch(kernel: Kernel, device: int, blocks: Grid, struct: bytes) -> Callable[[], None]:
    return _bind_launch(_load_kernel(kernel, device), blocks, (struct,))


@lru_cache(maxsize=1024)
def _bind_driver_launch(
    kernel: Kernel, device: int, stream: int, blocks: Grid, arguments: tuple[bytes, ...], early: bool
) -> tuple[Any, ...]:
    """Returns the launch, and the pointers that must outlive it."""
    from cuda.bindings import driver

    loaded = _load_kernel(kernel, device)
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = (
        blocks if isinstance(blocks, tuple) else (blocks, 1, 1)
    )
    config.blockDimX, config.blockDimY, config.blockDimZ = loaded.block[0], 1, 1
    config.sharedMemBytes, config.hStream = loaded.shared_bytes, stream
    config.attrs, config.numAttrs = [attribute], int(early and get_gpu(device).capability >= 90)
    pointers = (ctypes.c_char_p * len(arguments))(*arguments)
    function = driver.CUfunction(loaded.function.ptr)
    return partial(driver.cuLaunchKernelEx, config, function, ctypes.addressof(pointers), 0), pointers


@lru_cache(maxsize=1024)
def _load_kernel(kernel: Kernel, device: int) -> LoadedKernel:
    """Caches by kernel identity, since the key of `_load_module_function` is slow to hash."""
    return _load_module_function(kernel.source, kernel.entry, device)


@cache
def _load_module_function(source: Source, entry: str, device: int) -> LoadedKernel:
    cupy = _import_cupy()
    module = cupy.RawModule(path=str(compile_source(source, get_gpu(device).architecture).path))
    function = module.get_function(entry)
    shape = cupy.ndarray(2, np.int32, module.get_global(f"{entry}_launch_shape"))
    threads, shared_bytes = shape.get().tolist()
    if shared_bytes:
        function.max_dynamic_shared_size_bytes = shared_bytes
    return LoadedKernel(function.kernel, (threads,), shared_bytes)
