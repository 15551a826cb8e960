"""The columns of a file of convolutions: tcbench's, op_driver's long flags, DeepBench's or CUTLASS's."""

from dataclasses import dataclass, field
from functools import partial

from tcbench.common.errors import UsageError
from tcbench.common.validation import MAX_SIZE
from tcbench.convolution.layout import Pair
from tcbench.core.table_headers import TableKind
from tcbench.core.table_rows import Row, parse_keyword
from tcbench.families.convolution.problem import DIRECTIONS, LAYOUTS, PRECISIONS, Convolution
from tcbench.families.convolution.sweeps import ConvolutionOptions
from tcbench.families.gemm.shapes import parse_size
from tcbench.families.gemm.type_columns import TYPE_FIELDS, read_precision, split_operand


@dataclass(frozen=True)
class ModelLayer:
    convolution: Convolution
    model: str = ""
    forms: ConvolutionOptions = field(default_factory=ConvolutionOptions)  # the values that the file states


def _make_axis_fields(field: str, *names: str) -> dict[str, tuple[str, ...]]:
    """A column such as `pad` sets both `pad_h` and `pad_w`."""
    return {f"{field}_{axis}": (*names, *(f"{name}_{axis}" for name in names)) for axis in "hw"}


_FIELDS = {
    "n": ("n", "batchsize", "batch_size", "batch"),
    "c": ("c", "in_channels"),
    "h": ("h", "in_h"),
    "w": ("w", "in_w"),
    "k": ("k", "out_channels"),
    "r": ("r", "fil_h", "filter_h", "f_h", "kernel_h", "kernel_size"),
    "s": ("s", "fil_w", "filter_w", "f_w", "kernel_w", "kernel_size"),
    **_make_axis_fields("pad", "pad", "padding"),
    "stride_h": ("stride", "conv_stride", "stride_h", "conv_stride_h", "vertical_stride"),
    "stride_w": ("stride", "conv_stride", "stride_w", "conv_stride_w", "horizontal_stride"),
    **_make_axis_fields("dilation", "dilation"),
    "groups": ("groups", "group_count", "g"),
    "model": ("model", "set"),
    "direction": ("direction", "conv_kind"),
    **{name: (name,) for name in ("layout", "conv_mode", "p", "q", "alpha", "beta")},
    **{name: (name,) for name in ("activation", "filter", "output")},
    **TYPE_FIELDS,
}
_ERROR_COLUMN_PATTERN = (
    r"pad|strid|dilat|group|flip|bias|layout|direction|precision|transpos|_d$|^(u|v|d|mode|forw|spatial_dim)$"
)
_WARNING_COLUMN_PATTERN = r"(^|_)(d?type|format|pass|dir|epilogue|depthwise)(_|$)"
_DIRECTION_NAMES = {
    name: direction
    for direction, names in zip(
        DIRECTIONS, ("fprop fwd", "dgrad bwd_data", "wgrad bwd_filter bwd_weights"), strict=True
    )
    for name in (direction, *names.split())
}
_LAYOUT_NAMES = {layout.lower(): layout for layout in LAYOUTS}
_IS_FLIPPED = {"cross": False, "cross_correlation": False, "conv": True, "convolution": True}


def parse_padding(text: str) -> int:
    try:
        return 0 if set(text) == {"0"} else parse_size(text)
    except UsageError:
        raise UsageError(f"{text!r:.40} is not an integer from 0 to {MAX_SIZE}") from None


def _parse_layer(row: Row) -> ModelLayer:
    def read_optional(field: str, default: int) -> int:
        return (
            row.read_integer(field, parse_size if default else parse_padding)
            if row.has_value(field)
            else default
        )

    def read_pair(field: str, default: int) -> Pair:
        return read_optional(f"{field}_h", default), read_optional(f"{field}_w", default)

    n, c, h, w, k, r, s = (row.read_integer(field, parse_size) for field in "nchwkrs")
    is_flipped = row.has_value("conv_mode") and row.read_value(
        "conv_mode", partial(parse_keyword, _IS_FLIPPED)
    )
    window = read_pair("pad", 0), read_pair("stride", 1), read_pair("dilation", 1)
    convolution = Convolution(n, c, h, w, k, r, s, *window, read_optional("groups", 1), is_flipped)
    for name, size in {"p": convolution.p, "q": convolution.q}.items():
        if row.has_value(name) and row.read_integer(name, parse_padding) != size:
            raise row.make_error(
                name, f"expected the output size {size}; specify padding with pad_h and pad_w"
            )
    for name, default in {"alpha": 1, "beta": 0}.items():
        if row.has_value(name) and row.read_real(name) != default:
            row.add_warning(name, f"is ignored; using {default}")
    return ModelLayer(convolution, row.get_text("model"), _read_forms(row))


def _read_forms(row: Row) -> ConvolutionOptions:
    # CUTLASS describes each tensor as type:layout. Without a layout, Activation is a function such as ReLU.
    tensors = [name for name in ("activation", "filter", "output") if split_operand(row.get_text(name))]
    if "activation" not in tensors and row.is_enabled("activation"):
        row.add_warning(
            "activation", f"{row.get_text('activation')!r:.40} is ignored; using a plain convolution"
        )
    inputs, outputs = [name for name in tensors if name != "output"], {"output"}.intersection(tensors)
    precision = read_precision(row, inputs, list(outputs), list(PRECISIONS.values()))
    layouts: set[str] = set()
    for name in filter(row.has_value, ("layout", *tensors)):
        layouts.add(row.read_value(name, lambda text: parse_keyword(_LAYOUT_NAMES, text.rpartition(":")[2])))
        if len(layouts) > 1:
            raise row.make_error(name, "all tensors must have the same layout")
    return ConvolutionOptions(
        (row.read_value("direction", partial(parse_keyword, _DIRECTION_NAMES)),)
        if row.has_value("direction")
        else (),
        tuple(name for name, candidate in PRECISIONS.items() if candidate == precision),
        tuple(layouts),
    )


CONVOLUTION_TABLE = TableKind(
    "a convolution's N, C, H, W, K, R and S",
    _FIELDS,
    "nchwkrs",
    _parse_layer,
    _ERROR_COLUMN_PATTERN,
    _WARNING_COLUMN_PATTERN,
)
