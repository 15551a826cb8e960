"""The default sweep and the named suites of convolutions."""

from collections.abc import Iterator

from tcbench.families.convolution.problem import DIRECTIONS, Convolution
from tcbench.families.convolution.sweeps import ConvolutionSweep


def _make_square_convolution(
    batch: int, channels: int, image_size: int, filter_count: int, filter_size: int, stride: int = 1
) -> Convolution:
    """Pads the input so that only `stride` reduces the output size."""
    r = s = filter_size
    h = w = image_size
    return Convolution(batch, channels, h, w, filter_count, r, s, (r // 2, s // 2), (stride, stride))


def generate_resnet50_convolutions(batch: int) -> Iterator[Convolution]:
    """Yields the 53 convolutions of ResNet-50 v1.5, which downsamples in a block's 3×3 layer."""
    yield _make_square_convolution(batch, 3, 224, 64, 7, stride=2)
    channels, image_size = 64, 56  # after pooling
    for width, block_count, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        # The first block's shortcut.
        yield _make_square_convolution(batch, channels, image_size, 4 * width, 1, first_stride)
        for stride in (first_stride, *[1] * (block_count - 1)):
            yield _make_square_convolution(batch, channels, image_size, width, 1)
            yield _make_square_convolution(batch, width, image_size, width, 3, stride)
            channels, image_size = 4 * width, image_size // stride
            yield _make_square_convolution(batch, width, image_size, channels, 1)


_TYPICAL = _make_square_convolution(64, 128, 28, 128, 3)

DEFAULT_SWEEPS = (
    ConvolutionSweep(
        [_make_square_convolution(1, 64, 28, 64, 3), _make_square_convolution(64, 1024, 14, 256, 1)]
    ),
    ConvolutionSweep([_TYPICAL], DIRECTIONS),
    ConvolutionSweep([_TYPICAL], precisions=("bf16", "tf32")),
    ConvolutionSweep([_TYPICAL], precisions=("fp32",), layouts=("NCHW",)),
)

SUITES = {
    "resnet50": ConvolutionSweep(list(dict.fromkeys(generate_resnet50_convolutions(batch=128))), DIRECTIONS)
}
