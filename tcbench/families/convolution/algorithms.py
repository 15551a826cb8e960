"""The implementation names of cuDNN's named convolution algorithms, by direction."""

_TRANSFORM_ALGORITHMS = ("fft", "fft_tiling", "winograd", "winograd_nonfused")
_ALGORITHM_NAMES = {
    "forward": ("implicit_gemm", "implicit_precomp_gemm", "gemm", "direct", *_TRANSFORM_ALGORITHMS),
    "data_gradient": ("algo_0", "algo_1", *_TRANSFORM_ALGORITHMS),
    "weight_gradient": ("algo_0", "algo_1", "fft", "algo_3", "winograd", "winograd_nonfused", "fft_tiling"),
}

# The index of a name is its enum value in cuDNN.
ALGORITHMS = {
    direction: tuple(f"cudnn_{name}" for name in names) for direction, names in _ALGORITHM_NAMES.items()
}
