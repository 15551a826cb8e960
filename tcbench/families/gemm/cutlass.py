"""Plans `cutlass_sm80_*`: CUTLASS's Ampere-style GEMMs in six tile shapes. See docs/ladder.md."""

from collections.abc import Callable
from ctypes import Structure, c_uint32
from dataclasses import dataclass, replace

import numpy as np

from tcbench.common.dtypes import DataType
from tcbench.common.errors import Unsupported
from tcbench.common.sizes import MAX_GRID_DIMENSION, VECTOR_BYTES, ceil_div
from tcbench.core.implementation import Call
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel
from tcbench.cuda.plan import Plan
from tcbench.gemm.ladder import Tiling, require_tensor_cores
from tcbench.gemm.layout import Binding, GemmArguments, GemmLayout, Matrix
from tcbench.gemm.precisions import BF16GEMM, DGEMM, HGEMM, INT8GEMM, TF32GEMM, VARIANT_PRECISIONS, Precision

_SWIZZLE_TILES = 8  # tiles along N per unit of the grid's y axis
_PARAMS_BUFFER_BYTES = 1024

_MIN_CAPABILITIES = {precision.family: 80 for precision in (HGEMM, BF16GEMM, TF32GEMM, INT8GEMM, DGEMM)}

TILINGS = {
    "small": Tiling(64, 64, 32, 32, k_bytes=128, stages=3),
    "medium": Tiling(64, 128, 32, 64, k_bytes=128, stages=3),
    "large": Tiling(128, 128, 64, 64, k_bytes=64, stages=4),
    "huge": Tiling(128, 256, 64, 64, k_bytes=128, stages=3),
    "wide": Tiling(64, 256, 64, 64, k_bytes=64, stages=4),
    "tall": Tiling(256, 64, 64, 64, k_bytes=64, stages=4),
}
# Each pair of precision and shape is a separate compilation, so only plain HGEMM gets every shape.
SHAPES_BY_PRECISION: dict[Precision, tuple[str, ...]] = {
    HGEMM: tuple(TILINGS),
    **dict.fromkeys(VARIANT_PRECISIONS, ("huge",)),
    **dict.fromkeys((BF16GEMM, TF32GEMM, INT8GEMM), ("small", "huge")),
    DGEMM: ("small", "medium"),
}


class LaunchGrid(Structure):
    """The first member of the kernel's `CutlassParams`. The host treats the other members as opaque bytes."""

    _fields_ = (("x", c_uint32), ("y", c_uint32))


@dataclass(frozen=True)
class CutlassPlan(Plan[Binding]):
    """`launch` builds the parameters on every call, which synchronizes. `bind` does so once, for timing."""

    bind: Callable[[Binding], Call]


def plan_cutlass(layout: GemmLayout, gpu: Gpu, shape: str = "small") -> CutlassPlan:
    require_tensor_cores(layout, gpu, _MIN_CAPABILITIES)
    if shape not in SHAPES_BY_PRECISION[layout.precision]:
        raise Unsupported(f"tile shape {shape!r} has no kernel in this precision")
    data_type, tiling = layout.precision.input, TILINGS[shape]
    if tiling.shared_bytes > gpu.shared_bytes_per_block:
        tiling = replace(tiling, k_bytes=tiling.k_bytes // 2)
    access_bytes = data_type.size if data_type is DataType.FP64 else VECTOR_BYTES
    _check_layout(layout, access_bytes)
    if ceil_div(layout.n, tiling.block_n * _SWIZZLE_TILES) > MAX_GRID_DIMENSION:
        raise Unsupported(f"N = {layout.n} exceeds the limit of CUTLASS's grid")

    defines = {**layout.defines, **tiling.build_defines(data_type), "ACCESS_BYTES": access_bytes}
    defines |= {"SWIZZLE_TILES": _SWIZZLE_TILES, "PARAMS_BUFFER_BYTES": _PARAMS_BUFFER_BYTES}
    params_kernel, gemm_kernel = (
        Kernel("gemm/cutlass_sm80.cu", entry, GemmArguments, LaunchGrid, **defines)
        for entry in ("cutlass_build_params", "cutlass_gemm")
    )

    def bind(binding: Binding) -> Call:
        import cupy

        buffer = cupy.zeros(_PARAMS_BUFFER_BYTES, np.uint8)
        params_kernel.launch(1, bytes(layout.build_arguments(binding)), buffer)
        parameters = buffer.get().tobytes()
        grid = LaunchGrid.from_buffer_copy(parameters)

        def call() -> None:
            for first_batch in range(0, layout.batch, MAX_GRID_DIMENSION):
                count = min(layout.batch - first_batch, MAX_GRID_DIMENSION)
                gemm_kernel.launch((grid.x, grid.y, count), parameters, np.int32(first_batch))

        return call

    def launch(binding: Binding) -> None:
        bind(binding)()

    return CutlassPlan(tiling.format_label(data_type), (params_kernel, gemm_kernel), launch, bind)


def _check_layout(layout: GemmLayout, access_bytes: int) -> None:
    """Raises `Unsupported` instead of packing operands, so that the measurement shows CUTLASS alone."""

    def has_aligned_rows(matrix: Matrix) -> bool:
        counts = (matrix.columns, matrix.row_stride, matrix.batch_stride)
        offsets = (matrix.misalignment, *(count * matrix.data_type.size for count in counts))
        return matrix.column_stride == 1 and not any(offset % access_bytes for offset in offsets)

    a = layout.a if layout.a_is_k_major else layout.a.transposed
    b = layout.b.transposed if layout.b_is_k_major else layout.b
    if not all(map(has_aligned_rows, (a, b, layout.c))):
        raise Unsupported(
            "requires a row-major C, and contiguous rows that start and end on 16-byte boundaries"
        )
    if layout.precision.input is DataType.INT8 and not (layout.a_is_k_major and layout.b_is_k_major):
        raise Unsupported("supports int8 only with trans NT")
