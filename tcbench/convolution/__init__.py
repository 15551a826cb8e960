"""The planners of the forward convolution kernels."""
