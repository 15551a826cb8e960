"""Opens the GPU, and distinguishes a machine without one from a machine whose GPU is unusable."""

import importlib
from pathlib import Path
from typing import Any

from tcbench.common.errors import MachineError, UsageError
from tcbench.cuda.device import MIN_CAPABILITY, Gpu, get_gpu

_MIN_CUDA_VERSION = 13000
_DRIVER_HINT = "install NVIDIA driver 580 or later"


class NoGpu(Exception):
    """The machine has no GPU. The message gives the evidence."""


def start_driver() -> Any:
    """Returns the driver's bindings. This creates no context."""
    driver = _import_module("cuda.bindings.driver", "cuda-bindings")
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:  # libcuda is missing
        if Path("/dev/nvidiactl").exists():
            raise MachineError(f"there is a GPU but libcuda does not load: {_DRIVER_HINT}") from error
        raise NoGpu("no NVIDIA driver was found") from error
    if status in (driver.CUresult.CUDA_ERROR_NO_DEVICE, driver.CUresult.CUDA_ERROR_STUB_LIBRARY):
        raise NoGpu("CUDA sees no device")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise MachineError(f"CUDA does not start ({status.name}): check nvidia-smi, or {_DRIVER_HINT}")
    return driver


def open_gpu(index: int) -> Gpu:
    """Makes the GPU current."""
    driver = start_driver()
    if (version := check_status(*driver.cuDriverGetVersion())) < _MIN_CUDA_VERSION:
        raise MachineError(f"the driver runs CUDA {version // 1000} at most: {_DRIVER_HINT}")
    if index >= (count := check_status(*driver.cuDeviceGetCount())):
        raise UsageError(f"there is no device {index}: the GPUs are numbered 0 to {count - 1}")

    cupy = _import_module("cupy", "cupy-cuda13x")
    _import_module("nvmath.bindings", "nvmath-python")
    _import_module("pynvml", "nvidia-ml-py")
    gpu = get_gpu(index)
    if gpu.capability < MIN_CAPABILITY:
        raise MachineError(f"CUDA 13 does not run on the {gpu.name}: use a Turing (sm_75) or newer GPU")
    cupy.cuda.Device(index).use()
    cupy.cuda.runtime.deviceSynchronize()  # creates the context
    return gpu


def check_status(status: Any, value: Any = None) -> Any:
    """Returns the value of a driver call, or raises `RuntimeError` if its `status` is an error."""
    if status:
        raise RuntimeError(f"CUDA driver error {status.name}")
    return value


def _import_module(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        reason = str(error).strip().partition("\n")[0]
        raise MachineError(f"{module} does not load ({reason}): pip install {package}") from error
