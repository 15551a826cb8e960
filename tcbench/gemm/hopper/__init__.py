"""Host code for kernels/gemm/hopper/: enumerates tilings, selects one and launches it."""
