"""The default sweep and the named suites of network layers."""

from collections.abc import Iterator
from dataclasses import replace

from tcbench.core.family import SizeSampler
from tcbench.core.problem import Problem
from tcbench.core.suite import Suite
from tcbench.families.convolution import problem as convolution
from tcbench.families.gemm.problem import Gemm
from tcbench.families.layers import activation, batch_norm, pooling, softmax
from tcbench.families.layers.activation import Activation, Bypass
from tcbench.families.layers.batch_norm import BatchNorm
from tcbench.families.layers.dropout import Dropout
from tcbench.families.layers.lrn import Lrn
from tcbench.families.layers.pooling import Pooling
from tcbench.families.layers.problem import DIRECTIONS, Dimensions, Layer
from tcbench.families.layers.softmax import Softmax
from tcbench.gemm.precisions import SGEMM

_OP_DRIVER_SHAPE = (2, 3, 128, 128)  # op_driver's default for pooling and activations
_CORRECTNESS_CONVOLUTION = convolution.Convolution(1, 8, 32, 32, 8, 3, 3, flipped=True, layout="NCHW")


def expand_directions(*layers: Layer) -> list[Layer]:
    return [replace(layer, direction=direction) for layer in layers for direction in DIRECTIONS]


def list_example_layers(image_shape: Dimensions, logits_shape: tuple[int, int]) -> list[Layer]:
    return expand_directions(
        Pooling(*image_shape, window=(3, 3), padding=(1, 1)),
        Lrn(*image_shape),
        Activation(*image_shape),
        Softmax(*logits_shape),
        BatchNorm(*image_shape),
        Dropout(*image_shape),
        Bypass(*image_shape),
    )


# One size within the CPU budget, and one from the first stage of ResNet-50.
DEFAULT_SWEEPS = (
    Suite(
        list_example_layers((8, 16, 28, 28), (100, 1000)), list_example_layers((32, 64, 56, 56), (4096, 1000))
    ),
)

SUITES = {
    "layer_modes": Suite(
        expand_directions(
            *(Pooling(*_OP_DRIVER_SHAPE, mode=mode) for mode in pooling.MODES),
            *(Activation(*_OP_DRIVER_SHAPE, mode=mode) for mode in activation.MODES),
            *(
                Softmax(*_OP_DRIVER_SHAPE, algorithm=algorithm, mode=mode)
                for algorithm in softmax.ALGORITHMS
                for mode in softmax.MODES
            ),
            *(BatchNorm(16, *_OP_DRIVER_SHAPE[1:], mode=mode) for mode in batch_norm.MODES),
        )
    ),
    # The five operations of cudnn-correctness-tests, with its shapes, and their gradients.
    "correctness": Suite(
        [
            *expand_directions(Activation(1, 10), Softmax(1, 10), Pooling(1, 20, 24, 24)),
            Gemm(1, 3, 80, "NT", precision=SGEMM),
            *(
                replace(_CORRECTNESS_CONVOLUTION, direction=direction, precision=precision)
                for precision in ("fp32", "fp16")
                for direction in convolution.DIRECTIONS
            ),
        ]
    ),
}


def generate_wide_problems(sample_size: SizeSampler) -> Iterator[Problem]:
    """Yields convolutions too, because they share each batch and image size with the other layers."""
    for batch, size in ((1, sample_size(6, 12)), (sample_size(32, 64), sample_size(40, 80))):
        channels = sample_size(128, 256, 64)
        yield convolution.Convolution(batch, 3, 4 * size, 4 * size, 64, 5, 5, (2, 2), (2, 2))
        for groups in (1, 32, channels):
            yield convolution.Convolution(batch, channels, size, size, channels, 3, 3, (1, 1), groups=groups)
        layers = list_example_layers(
            (batch, sample_size(24, 64), size, size), (batch, sample_size(100, 2000))
        )
        yield from (layer for layer in layers if layer.is_forward)
