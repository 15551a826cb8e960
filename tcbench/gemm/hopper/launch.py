"""Configures and launches kernels/gemm/hopper/gemm.cu for aligned operands and a given tiling."""

from functools import lru_cache, partial
from typing import Literal, NamedTuple

from tcbench.common.sizes import LINE_BYTES, MAX_GRID_DIMENSION, ceil_div, round_up
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Grid, Kernel
from tcbench.cuda.plan import Plan
from tcbench.cuda.tensor_map import ImageShape, TensorShape, encode_tensor_map
from tcbench.gemm.hopper.params import Schedule, Window, define_params
from tcbench.gemm.hopper.tiling import PANEL_WIDTH, Tiling, count_k_tiles
from tcbench.gemm.layout import PARAMS_CACHE_SIZE, Binding, GemmLayout, Matrix

_WARP_ROWS = 16
_MAX_MEMORY_BOUND_SIZE = 128  # of min(M, N)

type Region = Literal["full", "main", "tail"]


class WindowedOperands(NamedTuple):
    """The tensors that replace the layout's A and B in an implicit GEMM. See gemm/hopper/window.cuh."""

    a: TensorShape | ImageShape
    b: TensorShape | ImageShape
    window: Window


class HopperGemm:
    """One instantiation of the kernel, with its grid and a cache of its packed parameters.

    `split_layout` describes FP32 operands after splitting. If it is given, the tensor maps follow it.
    If `tiling.k_splits` > 1, the batch of `layout` is the K splits, and its C holds their partial sums.
    The launch of a "tail" region must directly follow that of its "main" region. The two run concurrently
    and write disjoint parts of one C.
    """

    def __init__(
        self,
        layout: GemmLayout,
        gpu: Gpu,
        tiling: Tiling,
        split_layout: GemmLayout | None = None,
        region: Region = "full",
        windowed: WindowedOperands | None = None,
    ) -> None:
        loaded_layout = split_layout or layout
        store = tiling.select_store(layout)
        self._params_type = define_params(has_window=windowed is not None)
        self.kernel = Kernel(
            "gemm/hopper/gemm.cu",
            "gemm",
            self._params_type,
            **loaded_layout.defines,
            **{"PIXELS": "'a'" if isinstance(windowed.a, ImageShape) else "'b'"} if windowed else {},
            TILE_M=tiling.tile_m,
            TILE_N=tiling.tile_n,
            CONSUMERS=tiling.consumer_count,
            PING_PONG=int(tiling.ping_pong),
            STAGES=tiling.count_stages(loaded_layout, gpu),
            CLUSTER_M=tiling.cluster_m,
            CLUSTER_N=tiling.cluster_n,
            CLUSTER_K=tiling.cluster_k,
            STORE=store.name,
            STAGING_BYTES=tiling.compute_staging_bytes(loaded_layout, gpu),
            READS_C=int(layout.reads_c),
            C_BY_COLUMNS=int(store.is_by_columns),
            C_VECTOR=store.vector_length,
            SPLITS_FP32=int(split_layout is not None),
        )
        a, a_lines = _describe_operand(
            loaded_layout, loaded_layout.a, loaded_layout.a_is_k_major, tiling.tile_m, tiling.cluster_n
        )
        b, b_lines = _describe_operand(
            loaded_layout,
            loaded_layout.b.transposed,
            loaded_layout.b_is_k_major,
            tiling.tile_n,
            tiling.cluster_m,
        )
        self._a_shape = windowed.a._replace(box_rows=a.box_rows) if windowed else a
        self._b_shape = windowed.b._replace(box_rows=b.box_rows) if windowed else b
        row_major_c = layout.c.transposed if store.is_by_columns else layout.c
        c = row_major_c.get_aligned_row_major_view() if store.name == "TmaStore" else None
        self._c_shape = c and _build_tensor_shape(c, layout.batch, _WARP_ROWS)
        self._grid, schedule = _build_schedule(
            loaded_layout, gpu, tiling, region, (a_lines + b_lines) * LINE_BYTES
        )
        # Copying a template is faster than constructing the structure for each new binding.
        self._template = self._params_type(schedule=schedule, gemm=layout.build_arguments(Binding(0, 0, 0)))
        if windowed:
            self._template.window = windowed.window
        starts_early = loaded_layout.follows_packing or region == "tail"
        self._launch = partial(self.kernel.launch_chained, early=True) if starts_early else self.kernel.launch
        self._get_packed_params = lru_cache(PARAMS_CACHE_SIZE)(self._pack_params)

    def launch(self, binding: Binding, split_addresses: tuple[int, ...] | None = None) -> None:
        """`split_addresses` has the addresses of A's and B's fp16 terms, then those of their SplitRows."""
        self._launch(self._grid, self._get_packed_params(binding, split_addresses))

    def _pack_params(self, binding: Binding, split_addresses: tuple[int, ...] | None) -> bytes:
        params = self._params_type.from_buffer_copy(self._template)
        gemm = params.gemm
        gemm.a.data, gemm.b.data, gemm.c.data, gemm.alpha, gemm.beta, gemm.scale_a, gemm.scale_b = binding
        a, b, params.a_rows, params.b_rows = split_addresses or (binding.a, binding.b, 0, 0)
        params.a, params.b = encode_tensor_map(a, self._a_shape), encode_tensor_map(b, self._b_shape)
        if self._c_shape:
            params.c = encode_tensor_map(binding.c, self._c_shape)
        return bytes(params)


def plan_aligned_gemm(
    layout: GemmLayout,
    gpu: Gpu,
    tiling: Tiling,
    region: Region = "full",
    windowed: WindowedOperands | None = None,
) -> Plan[Binding]:
    gemm = HopperGemm(layout, gpu, tiling, region=region, windowed=windowed)
    return Plan(f"wgmma {tiling}", (gemm.kernel,), gemm.launch)


def _build_schedule(
    layout: GemmLayout, gpu: Gpu, tiling: Tiling, region: Region, stage_bytes: int
) -> tuple[Grid, Schedule]:
    """Returns the grid and the kernel's `Schedule`."""
    tiles_m, tiles_n = tiling.count_cluster_tiles(layout)
    tile_count = tiles_m * tiles_n * layout.batch
    wave_count = 1 if tiling.cluster_k > 1 else ceil_div(tile_count, gpu.sm_count // tiling.cluster_size)
    # Use the fewest clusters that finish in `wave_count` waves: they stay in lockstep, with more L2 reuse.
    grid = (ceil_div(tile_count, wave_count) * tiling.cluster_size, 1, 1)
    # Blocks that start together should share the larger operand: the other order is up to 1/3 slower.
    is_grid_x_along_n = layout.m > layout.n
    tiles_x, tiles_y = (tiles_n, tiles_m) if is_grid_x_along_n else (tiles_m, tiles_n)
    if wave_count == 1 and max(tiles_y, layout.batch) <= MAX_GRID_DIMENSION:
        grid, tile_count = (tiles_x * tiling.cluster_size, tiles_y, layout.batch), 0
    band_height = min(tiles_m, ceil_div(tiling.band_rows, tiling.tile_m * tiling.cluster_m))
    last_band = (tiles_m - 1) // band_height
    k_tiles_per_split, k_tile_remainder = divmod(count_k_tiles(layout), tiling.cluster_k * tiling.k_splits)
    max_tile_row, max_tile_column = tiling.compute_max_tile_origin(layout)
    return grid, Schedule(
        tile_count=tile_count,
        is_grid_x_along_n=is_grid_x_along_n,
        tiles_n=tiles_n,
        last_band=last_band,
        tiles_per_matrix=build_divisor(tiles_m * tiles_n),
        tiles_per_band=build_divisor(band_height * tiles_n),
        band_height=build_divisor(band_height),
        last_band_height=build_divisor(tiles_m - last_band * band_height),
        k_tiles_per_split=k_tiles_per_split,
        k_tile_remainder=k_tile_remainder,
        is_batch_split_k=tiling.k_splits > 1,
        a_has_batch=layout.a.batch_stride != 0,
        b_has_batch=layout.b.batch_stride != 0,
        stage_bytes=stage_bytes,
        max_tile_row=max_tile_row,
        max_tile_column=max_tile_column,
        launches_dependents=tiling.k_splits > 1 or region == "main" or layout.precedes_repair,
        is_tail_region=region == "tail",
    )


def build_divisor(value: int) -> tuple[int, int, int]:
    """Returns the fields of the `Divisor` that divides by `value`."""
    shift = 31 + (value - 1).bit_length()
    return value, ceil_div(1 << shift, value), shift


def _describe_operand(
    layout: GemmLayout, operand: Matrix, is_k_major: bool, tile_rows: int, multicast_size: int
) -> tuple[TensorShape, int]:
    """Returns the tensor whose box is one block's slice of an OperandTile, and the lines in one stage.

    `operand` has K along its columns.
    """
    if not is_k_major:
        # Prefetched bytes would belong to other blocks, and be fetched twice once those desynchronize.
        shape = _build_tensor_shape(operand.transposed, layout.batch, PANEL_WIDTH // multicast_size)
        return shape._replace(prefetches_l2=False), round_up(tile_rows, PANEL_WIDTH)
    # TMA zero-fills out-of-bounds rows slowly. Stale rows affect only accumulators that are never stored.
    line_count = min(tile_rows, operand.rows) if multicast_size == 1 else tile_rows
    shape = _build_tensor_shape(operand, layout.batch, line_count // multicast_size)
    # Sector-misaligned lines more than double the L2 requests. Prefetch only if the GEMM is memory-bound.
    prefetches_l2 = not operand.is_sector_misaligned or min(layout.m, layout.n) <= _MAX_MEMORY_BOUND_SIZE
    return shape._replace(rounds_to_tf32=layout.precision.is_tf32, prefetches_l2=prefetches_l2), line_count


def _build_tensor_shape(matrix: Matrix, batch: int, box_rows: int) -> TensorShape:
    element_bytes = matrix.data_type.size
    return TensorShape(
        element_bytes=element_bytes,
        columns=matrix.columns,
        rows=matrix.rows,
        batch=batch if matrix.batch_stride else 1,
        row_stride=matrix.row_stride * element_bytes,
        batch_stride=(matrix.batch_stride or matrix.row_stride) * element_bytes,
        box_rows=box_rows,
    )
