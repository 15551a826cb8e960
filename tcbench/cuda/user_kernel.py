"""Compiles and launches a user's `.cu` file, which needs no header of tcbench."""

import os
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from tcbench.common.errors import UsageError
from tcbench.cuda.compiler import CompileError, Source, compile_source
from tcbench.cuda.device import get_gpu

type Extent = int | tuple[int, ...]


class CudaKernel:
    """The `extern "C"` function `entry` of `file`, compiled with the macros `defines` at its first launch.

    Constructing it needs no GPU, so it can be a module-level constant. Raises `UsageError` if `file` is
    missing.
    """

    def __init__(self, file: str | os.PathLike[str], entry: str, **defines: str | int) -> None:
        path = Path(file).absolute()
        if not path.is_file():
            raise UsageError(f"there is no file {path}")
        self.source = Source(str(path), tuple(sorted(defines.items())))
        self.entry = entry

    def launch(self, grid: Extent, block: Extent, *arguments: Any, shared_bytes: int = 0) -> None:
        """Launches `grid` blocks of `block` threads on CuPy's current stream, with dynamic `shared_bytes`.

        `arguments` are CuPy arrays, Python integers and NumPy scalars. Raises `TypeError` for a Python float,
        and `CompileError` if the file does not compile or lacks the entry.
        """
        # CuPy would pass a double, which a float parameter would misread.
        if any(type(argument) is float for argument in arguments):
            raise TypeError("a Python float has no C type: pass numpy.float32(x) or numpy.float64(x)")
        import cupy

        function = _get_function(self, cupy.cuda.runtime.getDevice())
        if shared_bytes and shared_bytes > function.max_dynamic_shared_size_bytes:
            function.max_dynamic_shared_size_bytes = shared_bytes
        function(_convert_extent(grid), _convert_extent(block), arguments, shared_mem=shared_bytes)


@lru_cache(maxsize=1024)
def _get_function(kernel: CudaKernel, device: int) -> Any:
    """Cached by instance, so that a new `CudaKernel` in the same process sees an edited file."""
    cubin = compile_source(kernel.source, get_gpu(device).architecture).path
    return _load_function(cubin, kernel.source, kernel.entry, device)


@cache
def _load_function(cubin: Path, source: Source, entry: str, device: int) -> Any:
    import cupy

    if b"\0" + entry.encode() + b"\0" not in cubin.read_bytes():  # in its symbol table
        raise CompileError(f'{Path(source.file).name} has no extern "C" __global__ function {entry}')
    return cupy.RawModule(path=str(cubin)).get_function(entry)


def _convert_extent(extent: Extent) -> tuple[int, ...]:
    return extent if isinstance(extent, tuple) else (extent,)
