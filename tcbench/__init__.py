"""Verified tensor-core microbenchmarks.

The public names are imported on first use, so that `import tcbench` is fast and loads no CUDA library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tcbench.version import __version__

__all__ = [
    "Activation",
    "BatchNorm",
    "Bypass",
    "Convolution",
    "CudaKernel",
    "Dropout",
    "Gemm",
    "Gemv",
    "Lrn",
    "Pooling",
    "PrefixSum",
    "Reduction",
    "Result",
    "Settings",
    "Softmax",
    "Unsupported",
    "UsageError",
    "__version__",
    "implements",
    "matmul",
    "run",
    "segmented_cumsum",
    "segmented_sum",
    "tensor_problem",
]

if TYPE_CHECKING:
    from tcbench.common.errors import Unsupported, UsageError
    from tcbench.core.implementation import implements
    from tcbench.core.result import Result
    from tcbench.core.settings import Settings
    from tcbench.cuda.user_kernel import CudaKernel
    from tcbench.families.convolution.problem import Convolution
    from tcbench.families.gemm.gemv.problem import Gemv
    from tcbench.families.gemm.problem import Gemm
    from tcbench.families.layers.activation import Activation, Bypass
    from tcbench.families.layers.batch_norm import BatchNorm
    from tcbench.families.layers.dropout import Dropout
    from tcbench.families.layers.lrn import Lrn
    from tcbench.families.layers.pooling import Pooling
    from tcbench.families.layers.softmax import Softmax
    from tcbench.families.reductions.problem import PrefixSum, Reduction
    from tcbench.families.tensor.operations import tensor_problem
    from tcbench.gemm.matmul import matmul
    from tcbench.reductions.functions import segmented_cumsum, segmented_sum
    from tcbench.runs import run
else:
    _MODULES = {
        "Activation": "families.layers.activation",
        "BatchNorm": "families.layers.batch_norm",
        "Bypass": "families.layers.activation",
        "Convolution": "families.convolution.problem",
        "CudaKernel": "cuda.user_kernel",
        "Dropout": "families.layers.dropout",
        "Gemm": "families.gemm.problem",
        "Gemv": "families.gemm.gemv.problem",
        "Lrn": "families.layers.lrn",
        "Pooling": "families.layers.pooling",
        "PrefixSum": "families.reductions.problem",
        "Reduction": "families.reductions.problem",
        "Result": "core.result",
        "Settings": "core.settings",
        "Softmax": "families.layers.softmax",
        "Unsupported": "common.errors",
        "UsageError": "common.errors",
        "implements": "core.implementation",
        "matmul": "gemm.matmul",
        "run": "runs",
        "segmented_cumsum": "reductions.functions",
        "segmented_sum": "reductions.functions",
        "tensor_problem": "families.tensor.operations",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        # Cached as a global, so that later accesses such as `tcbench.matmul` bypass this function.
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})
