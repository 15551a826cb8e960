"""A regression test of the CUDA example: `pytest test_wmma_gemm.py --benchmark-autosave`."""

import pytest
from wmma_gemm import my_wmma

import tcbench


@pytest.mark.parametrize("size", [512, 1024])
def test_my_wmma(benchmark_kernel, size):
    result = benchmark_kernel(tcbench.Gemm(size, size, size), my_wmma)
    assert result.counters["error"] < 1e-3
