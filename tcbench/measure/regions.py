"""The table of memory regions that the kernels of harness/operands.cu stage and check."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.common.sizes import ceil_div
from tcbench.core.problem import Expected
from tcbench.cuda.kernel import Kernel
from tcbench.measure.signs import KEY_BYTES, SIGN_PERIOD, VECTOR_COUNT, SignTerm, StorageMatrix

_THREADS, _ELEMENTS_PER_THREAD, _MAX_TERMS = 256, 8, 4
_BLOCKS_PER_SM = 16
_OUTPUT_FORMATS = (
    DataType.FP16,
    DataType.BF16,
    DataType.FP32,
    DataType.FP64,
    DataType.INT32,
)  # as in `Format`

REGION = np.dtype(
    [
        *((name, np.uint64) for name in ("storage", "snapshot", "expected", "element_bounds")),
        ("element_bound", np.float64),
        *((name, np.int64) for name in ("rows", "columns", "row_stride", "element_bytes", "format")),
        *((name, np.int64) for name in ("lane_bits", "steps_along_rows", "tiles_per_row", "tile_count")),
        *((name, np.int64, 1 + 3 * _MAX_TERMS) for name in ("row_terms", "column_terms")),
    ]
)
STAGE, CHECK = (
    Kernel(
        "harness/operands.cu",
        entry,
        VECTOR_COUNT=VECTOR_COUNT,
        SIGN_PERIOD=SIGN_PERIOD,
        MAX_TERMS=_MAX_TERMS,
        REGION_BYTES=REGION.itemsize,
    )
    for entry in ("stage_operands", "check_operands")
)


class Region(NamedTuple):
    """`expected` has its arrays in the order of the storage."""

    storage_address: int
    snapshot_address: int
    data_type: DataType
    matrix: StorageMatrix
    expected: Expected | None = None


class RegionTable:
    """Regions in GPU memory. It keeps their expected values alive."""

    def __init__(self, regions: Sequence[Region], xp: ArrayModule, sm_count: int) -> None:
        self.regions = regions
        records = np.array([_pack_region(region) for region in regions], REGION)
        self._records = xp.asarray(records.view(np.uint8))
        self._grid = min(int(records["tile_count"].max()), _BLOCKS_PER_SM * sm_count), len(regions)

    def launch(self, kernel: Kernel, key: int, *arguments: Array) -> None:
        kernel.launch(self._grid, self._records, key.to_bytes(KEY_BYTES, "little"), *arguments)


def _pack_region(region: Region) -> tuple[Any, ...]:
    data_type, matrix, expected = region.data_type, region.matrix, region.expected
    lane_bits = (min(matrix.columns, _THREADS) - 1).bit_length()
    tile_rows, tile_columns = _THREADS >> lane_bits, 1 << lane_bits
    steps_along_rows = matrix.rows * tile_columns >= matrix.columns * tile_rows or (
        matrix.rows >= _ELEMENTS_PER_THREAD * tile_rows
    )
    if steps_along_rows:
        tile_rows *= _ELEMENTS_PER_THREAD
    else:
        tile_columns *= _ELEMENTS_PER_THREAD
    tiles_per_row = ceil_div(matrix.columns, tile_columns)

    values_address, bounds_address, bound = 0, 0, 0.0
    if expected:
        values_address = expected.values.data.ptr
        if isinstance(expected.element_bound, float):
            bound = expected.element_bound
        else:
            bounds_address = expected.element_bound.data.ptr
    is_output_format = data_type in _OUTPUT_FORMATS
    format_index = (
        _OUTPUT_FORMATS.index(data_type) if is_output_format else len(_OUTPUT_FORMATS) + data_type.is_integer
    )
    return (
        *(region.storage_address, region.snapshot_address, values_address, bounds_address, bound),
        *(matrix.rows, matrix.columns, matrix.row_stride, data_type.size, format_index),
        *(lane_bits, steps_along_rows, tiles_per_row, tiles_per_row * ceil_div(matrix.rows, tile_rows)),
        *(_pack_terms(matrix.row_terms), _pack_terms(matrix.column_terms)),
    )


def _pack_terms(terms: Sequence[SignTerm]) -> list[int]:
    return [len(terms), *(field for term in terms for field in term), *[0] * 3 * (_MAX_TERMS - len(terms))]
