"""The parameter structs of kernels/gemm/hopper/config.cuh, which documents their fields."""

from ctypes import Structure, c_int32, c_uint8, c_uint32, c_uint64, sizeof
from functools import cache

from tcbench.cuda.tensor_map import TENSOR_MAP_ALIGNMENT, TensorMap
from tcbench.gemm.layout import GemmArguments

type _Field = tuple[str, type]


class Divisor(Structure):
    _fields_ = (("value", c_uint32), ("multiplier", c_uint32), ("shift", c_uint32))


class Schedule(Structure):
    _fields_ = (
        ("tile_count", c_uint32),
        ("is_grid_x_along_n", c_uint32),
        ("tiles_n", c_uint32),
        ("last_band", c_uint32),
        ("tiles_per_matrix", Divisor),
        ("tiles_per_band", Divisor),
        ("band_height", Divisor),
        ("last_band_height", Divisor),
        ("k_tiles_per_split", c_uint32),
        ("k_tile_remainder", c_uint32),
        ("is_batch_split_k", c_uint32),
        ("a_has_batch", c_uint32),
        ("b_has_batch", c_uint32),
        ("stage_bytes", c_uint32),
        ("max_tile_row", c_uint32),
        ("max_tile_column", c_uint32),
        ("launches_dependents", c_uint32),
        ("is_tail_region", c_uint32),
    )


class Window(Structure):
    _fields_ = (
        ("output_width", Divisor),
        ("output_height", Divisor),
        ("filter_width", Divisor),
        ("k_tiles_per_tap", Divisor),
        ("stride", c_int32 * 2),
        ("padding", c_int32 * 2),
        ("dilation", c_int32 * 2),
        ("first_tap", c_int32),
        ("tap_step", c_int32),
        ("group_channels", c_int32),
        ("group_images", c_int32),
        ("group_filters", c_int32),
    )


@cache
def define_params(has_window: bool) -> type[Structure]:
    """Returns the structure of `Params`, which has a `window` only if the macro PIXELS is defined."""
    fields: list[_Field] = [
        ("schedule", Schedule),
        ("a_rows", c_uint64),
        ("b_rows", c_uint64),
        ("gemm", GemmArguments),
    ]
    fields += [_make_padding("_map_padding", fields), ("a", TensorMap), ("b", TensorMap), ("c", TensorMap)]
    if has_window:
        fields.append(("window", Window))
        fields.append(_make_padding("_end_padding", fields))
    return type("Params", (Structure,), {"_fields_": fields})


def _make_padding(name: str, fields: list[_Field]) -> _Field:
    """Pads `fields` to the alignment of a TensorMap. ctypes has no `_align_` before Python 3.13."""
    return name, c_uint8 * (-sum(sizeof(field_type) for _, field_type in fields) % TENSOR_MAP_ALIGNMENT)
