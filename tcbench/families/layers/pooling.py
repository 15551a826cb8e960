"""Maximum and average pooling."""

from dataclasses import dataclass, replace
from math import prod
from typing import override

from tcbench.common.dtypes import Array, ArrayModule
from tcbench.common.errors import UsageError
from tcbench.common.sizes import ceil_div
from tcbench.common.validation import require_integer, require_pair
from tcbench.convolution.layout import Pair
from tcbench.core.names import expand_axis_pair
from tcbench.families.layers.problem import ArrayMap, Dimensions, Layer
from tcbench.families.layers.windows import SlidingWindows

# In the order of cudnnPoolingMode_t.
MODES = ("max", "avg_include_padding", "avg_exclude_padding", "max_deterministic")


@dataclass(frozen=True, kw_only=True)
class Pooling(Layer):
    """Two-dimensional pooling. See `Layer` for the sizes, `direction` and errors.

    `mode` is "max", "max_deterministic", "avg_include_padding" or "avg_exclude_padding". `window`, `padding`
    and `stride` are (height, width). Among equal maxima, the first receives the gradient.

    With `ceil`, a last window that extends beyond the padding is included if it contains an input element.
    The divisor of "avg_include_padding" counts the padding, but not the positions beyond it.
    """

    mode: str = "max"
    window: Pair = (2, 2)
    padding: Pair = (0, 0)
    stride: Pair = (2, 2)
    ceil: bool = False

    family = "POOLING"

    @override
    def _validate_options(self) -> None:
        self._require_choice("mode", MODES)
        for name, minimum in {"window": 1, "padding": 0, "stride": 1}.items():
            require_pair(name, pair := getattr(self, name))
            for size in pair:
                require_integer(name, size, minimum)
        window = "x".join(map(str, self.window))
        if any(padding >= size for padding, size in zip(self.padding, self.window, strict=True)):
            raise UsageError(f"padding must be less than the {window} window, got {self.padding}")
        if min(self.output_shape) < 1:
            raise UsageError(f"the {window} window is larger than the padded {self.h}x{self.w} image")
        if self._create_windows(ceil=False) == self._create_windows(ceil=True):
            object.__setattr__(self, "ceil", False)

    def _create_windows(self, ceil: bool) -> list[SlidingWindows]:
        windows = []
        for axis, size, padding, stride in zip((2, 3), self.window, self.padding, self.stride, strict=True):
            length = self.shape[axis]
            max_start = length + 2 * padding - size
            count = 1 + (ceil_div(max_start, stride) if ceil else max_start // stride)
            count = min(count, ceil_div(length + padding, stride))
            windows.append(SlidingWindows(axis, length, count, size, padding, stride))
        return windows

    @property
    def _is_max(self) -> bool:
        return self.mode.startswith("max")

    @property
    @override
    def output_shape(self) -> Dimensions:
        vertical, horizontal = self._create_windows(self.ceil)
        return self.n, self.c, vertical.count, horizontal.count

    @property
    @override
    def description(self) -> str:
        sizes = (
            expand_axis_pair("window", self.window)
            | expand_axis_pair("pad", self.padding)
            | expand_axis_pair("stride", self.stride)
        )
        return self._format_description(self.mode, "ceil" if self.ceil else "", **sizes)

    @property
    @override
    def _redundant_tensors(self) -> tuple[str, ...]:
        return ("y",) if self._is_max else ("x", "y")

    @property
    @override
    def input_patterns(self) -> tuple[str, ...]:
        return ("ties",) if self._is_max else ()

    @override
    def _apply_pattern(self, pattern: str, xp: ArrayModule, normal: Array) -> Array:
        # All values are negative, which also detects padding that is treated as zeros.
        return xp.rint(normal) - 10 if pattern == "ties" else normal

    @override
    def compute_forward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        vertical, horizontal = self._create_windows(self.ceil)
        if self._is_max:
            return {"y": vertical.compute_maxima(xp, horizontal.compute_maxima(xp, inputs["x"]))}
        return {
            "y": vertical.compute_sums(xp, horizontal.compute_sums(xp, inputs["x"]))
            / self._compute_divisor(xp, inputs["x"])
        }

    @override
    def compute_backward(self, xp: ArrayModule, inputs: ArrayMap) -> ArrayMap:
        (vertical, horizontal), x, dy = self._create_windows(self.ceil), inputs["x"], inputs["dy"]
        if self._is_max:
            return {
                "dx": horizontal.compute_max_gradient(
                    xp, x, vertical.compute_max_gradient(xp, horizontal.compute_maxima(xp, x), dy)
                )
            }
        return {
            "dx": horizontal.compute_sum_gradient(
                xp, vertical.compute_sum_gradient(xp, dy / self._compute_divisor(xp, x))
            )
        }

    def _compute_divisor(self, xp: ArrayModule, x: Array) -> Array:
        windows = self._create_windows(self.ceil)
        if self.mode == "avg_include_padding":
            windows = [
                replace(window, length=window.length + 2 * window.padding, padding=0) for window in windows
            ]
        vertical, horizontal = windows
        return vertical.compute_sums(
            xp, horizontal.compute_sums(xp, xp.ones((1, 1, vertical.length, horizontal.length), x.dtype))
        )

    @override
    def _compute_error_bounds(self, xp: ArrayModule, inputs: ArrayMap, results: ArrayMap) -> ArrayMap:
        if self._is_max and self.is_forward:
            return {}
        # Each result is a sum. Its error is at most one roundoff per term, times the sum of magnitudes.
        magnitudes = self.compute_outputs(xp, {**inputs, self.input_name: xp.abs(inputs[self.input_name])})
        # In long sums, rounding errors partly cancel.
        roundoff_count = 4 + min(prod(self.window), 16 + prod(self.window) ** 0.5)
        return {name: roundoff_count * magnitude for name, magnitude in magnitudes.items()}
