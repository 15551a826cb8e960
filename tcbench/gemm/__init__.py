"""The GEMM library: `matmul`, memory layouts, kernel dispatch and the kernels' planners."""
