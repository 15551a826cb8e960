"""A Triton kernel compared with cuBLAS: `tcbench --load triton_gemm.py --shape 1024x1024x1024`.

It needs Triton 3.6.
"""

import triton
import triton.language as tl
from triton_on_cupy import launcher

import tcbench

TILE = 128
DEPTH = 64


@triton.jit
def gemm(a, b, c, m, n, k, a_row, a_column, b_row, b_column, c_row, TILE: tl.constexpr, DEPTH: tl.constexpr):
    """Each program computes one TILE×TILE tile of C. The arguments after the sizes are strides."""
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        depths = start + tl.arange(0, DEPTH)
        across, down = depths[None, :], depths[:, None]
        from_a = tl.load(a + rows * a_row + across * a_column, mask=(rows < m) & (across < k), other=0.0)
        from_b = tl.load(b + down * b_row + columns * b_column, mask=(down < k) & (columns < n), other=0.0)
        sums = tl.dot(from_a, from_b, sums)
    tl.store(c + rows * c_row + columns, sums.to(c.dtype.element_ty), mask=(rows < m) & (columns < n))


@tcbench.implements("HGEMM")
def my_triton(problem, arrays):
    if (problem.batch, problem.alpha, problem.beta) != (1, 1, 0):
        raise tcbench.Unsupported("my_triton has no batch, alpha or beta")
    matrices = arrays.a, arrays.b, arrays.c
    strides = [stride // matrix.itemsize for matrix in matrices for stride in matrix.strides]
    arguments = (*matrices, problem.m, problem.n, problem.k, *strides[:5])
    grid = (triton.cdiv(problem.m, TILE), triton.cdiv(problem.n, TILE))
    return launcher(gemm, grid, *arguments, TILE=TILE, DEPTH=DEPTH, num_warps=8, num_stages=3)
