"""The flags of op_driver and MIOpenDriver, and the convolutions that they describe.

A flag is identified by its short and long name together, as in "-n --batchsize".
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from tcbench.common.errors import UsageError
from tcbench.core.table_rows import parse_keyword
from tcbench.families.convolution.problem import DIRECTIONS, LAYOUTS, Convolution
from tcbench.families.convolution.shape_files import parse_padding
from tcbench.families.gemm.shapes import parse_size

PRECISIONS = {"conv": "fp32", "convfp16": "fp16", "convbfp16": "bf16"}  # by command


class Flag(NamedTuple):
    parse: Callable[[str], Any]
    default: str
    metavar: str
    help: str


class Restriction(NamedTuple):
    """Flags for an unsupported feature, each with the values that disable the feature."""

    reason: str
    accepted_values: Mapping[str, Sequence[str]]


def parse_choice(choices: Sequence[str], text: str) -> str:
    return parse_keyword({choice: choice for choice in choices}, text)


_SIZES = {
    "-n --batchsize": (100, "batch size, N"),
    "-c --in_channels": (3, "input channels over all groups, C"),
    "-H --in_h": (32, "image height"),
    "-W --in_w": (32, "image width"),
    "-k --out_channels": (32, "output channels over all groups, K"),
    "-y --fil_h": (3, "filter height, R"),
    "-x --fil_w": (3, "filter width, S"),
    "-p --pad_h": (0, "vertical zero padding"),
    "-q --pad_w": (0, "horizontal zero padding"),
    "-u --conv_stride_h": (1, "vertical stride"),
    "-v --conv_stride_w": (1, "horizontal stride"),
    "-l --dilation_h": (1, "vertical dilation"),
    "-j --dilation_w": (1, "horizontal dilation"),
    "-g --group_count": (1, "groups"),
}
_LAYOUT_FLAGS = ("-I --in_layout", "-O --out_layout", "-f --fil_layout")
PROBLEM_FLAGS = {
    **{
        names: Flag(parse_size if default else parse_padding, str(default), "N", help_text)
        for names, (default, help_text) in _SIZES.items()
    },
    **dict.fromkeys(
        _LAYOUT_FLAGS,
        Flag(partial(parse_choice, LAYOUTS), "NCHW", "LAYOUT", "NCHW or NHWC; all three must agree"),
    ),
    "-F --forw": Flag(
        partial(parse_choice, "01234567"),
        "0",
        "MASK",
        "a sum of 1 forward, 2 data gradient and 4 weight gradient; 0 is all",
    ),
    "-m --mode": Flag(
        partial(parse_choice, ("cross_correlation", "conv")),
        "cross_correlation",
        "MODE",
        "or conv; both cross-correlate: see --flipped",
    ),
}
_PROBLEM_RESTRICTIONS = (
    Restriction("only 2-D convolutions are supported", {"-_ --spatial_dim": ("2",)}),
    Restriction(
        "transposed convolutions are unsupported",
        dict.fromkeys(("-Y --trans_output_pad_h", "-X --trans_output_pad_w"), ("0",)),
    ),
    Restriction(
        "only zero padding with -p and -q is supported",
        {"-r --pad_val": ("0",), "-z --pad_mode": ("default",)},
    ),
    Restriction("vectorised layouts are unsupported", {"-Z --tensor_vect": ("0",)}),
    Restriction("a bias is unsupported", {"-b --bias": ("", "0"), "-a --in_bias": ("",)}),
)
# These do not change the problem, so they are checked on the command line but not in logs.
RUN_RESTRICTIONS = (
    Restriction(
        "inputs are generated from --seed, not read from files",
        dict.fromkeys(("-d --in_data", "-e --weights", "-D --dout_data"), ("",)),
    ),
    Restriction("outputs are verified, not dumped", {"-o --dump_output": ("0",)}),
    Restriction("choose an algorithm with --filter", {"-S --solution": ("-1",)}),
)
RUN_FLAGS = ("-i --iter", "-t --time", "-V --verify")
HIDDEN_FLAGS = (
    *("-w --wall", "-s --search", "-P --printconv", "-C --verification_cache"),
    # The depth axis exists only with --spatial_dim 3.
    *("-! --in_d", "-@ --fil_d", "-# --conv_stride_d", "-$ --pad_d", "-^ --dilation_d"),
    "-% --trans_output_pad_d",
    *(
        names
        for restriction in (*_PROBLEM_RESTRICTIONS, *RUN_RESTRICTIONS)
        for names in restriction.accepted_values
    ),
)
ALL_FLAGS = (*PROBLEM_FLAGS, *RUN_FLAGS, *HIDDEN_FLAGS)


def get_long_name(names: str) -> str:
    return names.partition(" --")[2]


def check_restrictions(values: Mapping[str, str], restrictions: Sequence[Restriction]) -> None:
    for reason, accepted_values in restrictions:
        for names, accepted in accepted_values.items():
            if names in values and values[names] not in accepted:
                raise UsageError(f"{names.replace(' ', '/')} cannot be {values[names]!r:.40}: {reason}")


def make_convolutions(values: Mapping[str, str], precision: str, flipped: bool = False) -> list[Convolution]:
    """Returns one problem for each direction. `values` has the text of each flag that was given."""
    check_restrictions(values, _PROBLEM_RESTRICTIONS)
    parsed = {}
    for names, flag in PROBLEM_FLAGS.items():
        try:
            parsed[get_long_name(names)] = flag.parse(values.get(names, flag.default))
        except UsageError as error:
            raise UsageError(f"{names.replace(' ', '/')}: {error}") from None
    layouts = [parsed[get_long_name(names)] for names in _LAYOUT_FLAGS]
    if len(set(layouts)) > 1:
        raise UsageError(
            f"-I/--in_layout, -O/--out_layout and -f/--fil_layout must agree, got {', '.join(layouts)}"
        )
    mask = int(parsed["forw"]) or 7
    return [
        Convolution(
            n=parsed["batchsize"],
            c=parsed["in_channels"],
            h=parsed["in_h"],
            w=parsed["in_w"],
            k=parsed["out_channels"],
            r=parsed["fil_h"],
            s=parsed["fil_w"],
            padding=(parsed["pad_h"], parsed["pad_w"]),
            stride=(parsed["conv_stride_h"], parsed["conv_stride_w"]),
            dilation=(parsed["dilation_h"], parsed["dilation_w"]),
            groups=parsed["group_count"],
            flipped=flipped,
            direction=direction,
            precision=precision,
            layout=layouts[0],
        )
        for bit, direction in enumerate(DIRECTIONS)
        if mask >> bit & 1
    ]
