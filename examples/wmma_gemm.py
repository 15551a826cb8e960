"""A CUDA kernel compared with cuBLAS: `tcbench --load wmma_gemm.py --shape 1024x1024x1024`."""

from pathlib import Path

import tcbench
from tcbench import CudaKernel

TILE = 64
THREADS = 128
kernel = CudaKernel(Path(__file__).with_name("wmma_gemm.cu"), "gemm", TILE=TILE)


@tcbench.implements("HGEMM")
def my_wmma(problem, arrays):
    m, n, k = problem.m, problem.n, problem.k
    if problem != tcbench.Gemm(m, n, k, trans="NT"):
        raise tcbench.Unsupported("my_wmma does only the plain NT product")
    if m % TILE or n % TILE or k % 16:
        raise tcbench.Unsupported("my_wmma needs whole tiles")
    grid = (m // TILE, n // TILE)
    return lambda: kernel.launch(grid, THREADS, arrays.a, arrays.b, arrays.c, n, k, shared_bytes=4 * TILE**2)
