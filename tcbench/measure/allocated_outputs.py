"""Copies the arrays that a call allocated into the harness's outputs, without running the call's code."""

import sys
from typing import Any

import numpy as np

from tcbench.common.errors import VerificationError
from tcbench.core.implementation import Allocated


def store_outputs(allocated: Allocated, stream: Any) -> None:
    """`stream` is CuPy's current one. Raises `VerificationError` for types that may compute lazily."""
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    array_types = (np.ndarray, cupy and cupy.ndarray, torch and torch.Tensor, *np.sctypeDict.values())
    for out, values in allocated.pairs:
        for array in (out, values):
            if type(array) not in array_types:
                raise VerificationError(
                    f"returned a {type(array).__name__}, not a NumPy, CuPy or PyTorch array"
                )
        if torch and type(out) is torch.Tensor and out.is_cuda:
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                out[...] = values
        else:
            out[...] = values
