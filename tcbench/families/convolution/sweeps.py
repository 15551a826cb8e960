"""Expands layers into problems, in each selected direction, precision and layout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Self

from tcbench.families.convolution.problem import Convolution


@dataclass(frozen=True)
class ConvolutionOptions:
    """Values for the attributes of a convolution other than its sizes. An empty field overrides nothing."""

    directions: Sequence[str] = ()
    precisions: Sequence[str] = ()
    layouts: Sequence[str] = ()


@dataclass(frozen=True)
class ConvolutionSweep:
    layers: Sequence[Convolution]
    directions: Sequence[str] = ("forward",)
    precisions: Sequence[str] = ("fp16",)
    layouts: Sequence[str] = ("NHWC",)
    overrides: ConvolutionOptions = field(
        default_factory=ConvolutionOptions
    )  # a shape file's values, which override the flags

    def apply_options(self, options: ConvolutionOptions) -> Self:
        return replace(self, **{name: values for name, values in vars(options).items() if values})

    def __iter__(self) -> Iterator[Convolution]:
        for precision, layout, layer, direction in product(
            self.overrides.precisions or self.precisions,
            self.overrides.layouts or self.layouts,
            self.layers,
            self.overrides.directions or self.directions,
        ):
            yield replace(layer, direction=direction, precision=precision, layout=layout)
