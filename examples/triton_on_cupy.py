"""Launches Triton kernels on CuPy arrays, which avoids the several seconds that importing PyTorch takes."""

import sys
from functools import partial

import triton
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher, CudaUtils


class CuPyDriver(CudaDriver):
    def __init__(self):
        import cupy

        self.utils, self.launcher_cls = CudaUtils(), CudaLauncher
        self.get_current_device = cupy.cuda.runtime.getDevice
        self.get_current_stream = lambda device: cupy.cuda.get_current_stream().ptr
        capability = divmod(int(cupy.cuda.Device().compute_capability), 10)
        self.get_device_capability = lambda device: capability


class Pointer:
    """The tensor attributes that Triton requires."""

    def __init__(self, array):
        self.dtype, self.data_ptr = array.dtype.name, lambda: array.data.ptr


def launcher(kernel, grid, *arguments, **options):
    """Compiles the kernel, and returns the call that launches it."""
    triton.runtime.driver.set_active(CuPyDriver())
    arguments = [Pointer(each) if hasattr(each, "__cuda_array_interface__") else each for each in arguments]
    sys.modules.setdefault("torch", None)  # Triton would import it only to recognise its tensors
    try:
        kernel.run(*arguments, grid=grid, warmup=True, **options)
    finally:
        if sys.modules["torch"] is None:
            del sys.modules["torch"]
    return partial(kernel[grid], *arguments, **options)
