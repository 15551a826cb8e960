"""Utilities for both the kernel library and the harness. They import no CUDA library."""
