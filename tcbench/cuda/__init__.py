"""Compiling and launching kernels, and facts about the device. CUDA libraries load on first use."""
