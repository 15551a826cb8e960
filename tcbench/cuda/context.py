"""Makes a device's CUDA context current on the calling thread, as the driver API requires."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import cupy
from cuda.bindings import driver

from tcbench.cuda.driver import check_status

_get_current_device = cupy.cuda.runtime.getDevice
_get_current_context = cupy.cuda.driver.ctxGetCurrent
_NO_CHANGE = nullcontext()


def use_device(device: int) -> AbstractContextManager[None]:
    """Restores the thread's device on exit, and creates a context on no other device."""
    if device != _get_current_device():
        return push_primary_context(device)
    if not _get_current_context():
        # A new thread. The context stays bound, as after any runtime call: CuPy binds it once per thread.
        cupy.cuda.runtime.setDevice(device)
    return _NO_CHANGE


@contextmanager
def push_primary_context(device: int) -> Iterator[None]:
    """Replaces `cupy.cuda.Device`, which on exit creates a context on the previous device."""
    check_status(*driver.cuCtxPushCurrent(_retain_primary_context(device)))
    try:
        yield
    finally:
        check_status(*driver.cuCtxPopCurrent())


@cache
def _retain_primary_context(device: int) -> Any:
    return check_status(*driver.cuDevicePrimaryCtxRetain(check_status(*driver.cuDeviceGet(device))))
