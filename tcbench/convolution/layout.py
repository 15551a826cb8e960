"""A convolution's sizes, and its NHWC tensors as GEMM operands with one matrix per group."""

from dataclasses import dataclass

from tcbench.common.dtypes import DataType
from tcbench.gemm.layout import GemmLayout, Matrix
from tcbench.gemm.precisions import Precision

type Pair = tuple[int, int]  # height, then width


@dataclass(frozen=True)
class ConvolutionGeometry:
    """K filters of R×S taps over N images of C channels and H×W pixels."""

    n: int
    c: int
    h: int
    w: int
    k: int
    r: int
    s: int
    padding: Pair = (0, 0)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    groups: int = 1
    flipped: bool = False

    @property
    def p(self) -> int:
        """The height of y."""
        return (self.h + 2 * self.padding[0] - self.dilation[0] * (self.r - 1) - 1) // self.stride[0] + 1

    @property
    def q(self) -> int:
        """The width of y."""
        return (self.w + 2 * self.padding[1] - self.dilation[1] * (self.s - 1) - 1) // self.stride[1] + 1

    @property
    def group_channels(self) -> int:
        return self.c // self.groups

    @property
    def group_filters(self) -> int:
        return self.k // self.groups

    @property
    def product_count(self) -> int:
        """The multiplications of the direct algorithm, which are the same for the gradients."""
        return self.n * self.k * self.p * self.q * self.group_channels * self.r * self.s


@dataclass(frozen=True, kw_only=True)
class ConvolutionLayout(ConvolutionGeometry):
    """A forward convolution on dense NHWC tensors: the input of kernel selection."""

    arithmetic: Precision

    @property
    def data_type(self) -> DataType:
        return self.arithmetic.input

    @property
    def x_size(self) -> int:
        return self.n * self.h * self.w * self.c

    @property
    def w_size(self) -> int:
        return self.k * self.r * self.s * self.group_channels

    @property
    def y_size(self) -> int:
        return self.n * self.p * self.q * self.k


def build_group_matrix(
    layout: ConvolutionLayout, rows: int, columns: int, row_stride: int, group_stride: int = 0
) -> Matrix:
    """Returns one matrix per group. If `group_stride` is 0, the matrices are stored consecutively."""
    batch_stride = (group_stride or rows * row_stride) * (layout.groups > 1)
    return Matrix(layout.data_type, rows, columns, row_stride, 1, batch_stride)


def build_gemm_layout(layout: ConvolutionLayout) -> GemmLayout:
    """x and y have a row per pixel, and w a column per filter and tap. With one tap, y = x · w."""
    channels, filters = layout.group_channels, layout.group_filters
    return GemmLayout(
        layout.arithmetic,
        build_group_matrix(layout, layout.n * layout.h * layout.w, channels, layout.c, channels),
        build_group_matrix(layout, filters * layout.r * layout.s, channels, channels).transposed,
        build_group_matrix(layout, layout.n * layout.p * layout.q, filters, layout.k, filters),
        layout.groups,
    )
