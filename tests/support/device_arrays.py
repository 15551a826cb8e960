"""Copies between NumPy and CuPy for every dtype, including those of ml_dtypes."""

import numpy as np


def copy_to_gpu(cp, host):
    return cp.asarray(host.view(np.uint8)).view(host.dtype)


def copy_to_host(array):
    """Returns the values in float64."""
    return array.view(np.uint8).get().view(array.dtype).astype(np.float64)
