"""Copies operands whose memory layout a kernel cannot read. The copy is part of every call, and is timed."""

from collections.abc import Iterable
from ctypes import Structure, c_int32, c_int64, c_uint32, c_uint64
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from tcbench.common.sizes import LINE_BYTES, VECTOR_BYTES, ceil_div, round_up
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel, allocate_workspace
from tcbench.cuda.plan import Plan
from tcbench.gemm.layout import PARAMS_CACHE_SIZE, Binding, GemmLayout, GemmPlanner, Matrix

_MAX_SHORT_LINE_ELEMENTS = 256
_MAX_THIN_ROWS, _MIN_THIN_COLUMNS = 8, 1024
_ROW_BYTES_PER_BLOCK = 16 * 1024  # of pack_rows
_TILE_ROWS, _TILE_BYTES = 64, 128  # of pack_strided

COPY_FIELDS = (  # all of PackParams, and the start of SplitParams
    *((name, c_uint64) for name in ("source", "target")),
    *((name, c_int64) for name in ("row_stride", "column_stride", "batch_stride", "target_row_stride")),
    *((name, c_int32) for name in ("rows", "columns", "batch")),
    ("block_count", c_uint32),
)


class PackParams(Structure):
    _fields_ = COPY_FIELDS


class PackParamsPair(Structure):
    """See kernels/gemm/pack.cu."""

    _fields_ = (("first", PackParams), ("second", PackParams))


@dataclass(frozen=True)
class Copy:
    """A copy of `source` to consecutive row-major matrices whose rows are `row_stride` elements apart."""

    source: Matrix
    batch: int
    row_stride: int

    @property
    def matrix_count(self) -> int:
        return self.batch if self.source.batch_stride else 1

    @property
    def target(self) -> Matrix:
        source = self.source
        batch_stride = source.rows * self.row_stride if source.batch_stride else 0
        return Matrix(source.data_type, source.rows, source.columns, self.row_stride, 1, batch_stride)

    @property
    def size_bytes(self) -> int:
        return self.matrix_count * self.source.rows * self.row_stride * self.source.data_type.size

    def build_params[ParamsT: Structure](
        self, params_type: type[ParamsT], block_count: int, **extra_fields: int
    ) -> ParamsT:
        """Fills in `COPY_FIELDS`, except for the addresses `source` and `target`."""
        return params_type(
            row_stride=self.source.row_stride,
            column_stride=self.source.column_stride,
            batch_stride=self.source.batch_stride,
            target_row_stride=self.row_stride,
            rows=self.source.rows,
            columns=self.source.columns,
            batch=self.matrix_count,
            block_count=block_count,
            **extra_fields,
        )


class Packing(NamedTuple):
    """A layout whose A and B are aligned, and the copies that align them, by operand name."""

    layout: GemmLayout
    copies: dict[str, Copy]


def compute_packing(layout: GemmLayout, k_major_only: bool) -> Packing:
    """Determines which operands must be copied to be aligned, and also K-major if `k_major_only`.

    An aligned operand has stride 1 along one axis, as `a_is_k_major` and `b_is_k_major` report. Its
    address and other strides are multiples of 16 bytes. Its sizes need not be, and row padding is undefined.
    """
    a, a_copy = _align_operand(layout.a, layout.batch, k_major_only)
    b, b_copy = _align_operand(layout.b.transposed, layout.batch, k_major_only)
    copies = {name: copy for name, copy in (("a", a_copy), ("b", b_copy)) if copy}
    return Packing(replace(layout, a=a, b=b.transposed, follows_packing=bool(copies)), copies)


def plan_with_packing(
    layout: GemmLayout, gpu: Gpu, planner: GemmPlanner, *, k_major_only: bool = False
) -> Plan[Binding]:
    """Calls `planner` with the layout from `compute_packing`, and runs the copies before each launch."""
    aligned_layout, copies = compute_packing(layout, k_major_only)
    plan = planner(aligned_layout, gpu)
    if not copies:
        return plan
    kernel = Kernel("gemm/pack.cu", "pack", PackParamsPair, ELEMENT_BYTES=layout.precision.input.size)
    template = PackParamsPair(
        *(copy.build_params(PackParams, _count_blocks(copy)) for copy in copies.values())
    )
    block_count = template.first.block_count + template.second.block_count
    offsets = compute_workspace_offsets(copy.size_bytes for copy in copies.values())

    @lru_cache(PARAMS_CACHE_SIZE)
    def pack_params(binding: Binding, workspace: int) -> tuple[bytes, Binding]:
        targets: dict[str, Any] = {
            name: workspace + offset for name, offset in zip(copies, offsets, strict=False)
        }
        sources = [getattr(binding, name) for name in copies]
        return pack_copy_params(template, sources, targets.values()), binding._replace(**targets)

    def launch(binding: Binding) -> None:
        workspace = allocate_workspace(offsets[-1])
        params, packed_binding = pack_params(binding, workspace.ptr)
        kernel.launch_chained(block_count, params)
        plan.launch(packed_binding)

    packed_operands = "one operand" if len(copies) == 1 else "both operands"
    return Plan(f"{plan.label}, packs {packed_operands}", (kernel, *plan.kernels), launch)


def pack_copy_params(template: Structure, sources: Iterable[int], targets: Iterable[int]) -> bytes:
    """Returns the bytes of `template`, a pair of structs with `COPY_FIELDS`, with the addresses set."""
    pair = type(template).from_buffer_copy(template)
    for params, source, target in zip((pair.first, pair.second), sources, targets, strict=False):
        params.source, params.target = source, target
    return bytes(pair)


def compute_workspace_offsets(sizes: Iterable[int]) -> list[int]:
    """Returns the cache-line-aligned offset of each buffer in one allocation, then the allocation's size."""
    return [0, *accumulate(round_up(size, LINE_BYTES) for size in sizes)]


def _align_operand(operand: Matrix, batch: int, k_major_only: bool) -> tuple[Matrix, Copy | None]:
    """Returns the aligned matrix and its copy, if one is needed. `operand` has K along its columns."""
    if k_major := operand.get_aligned_row_major_view():
        return k_major, None
    # If a thin operand were MN-major, every block would fetch each short line separately, from one L2 slice.
    is_thin = operand.rows <= _MAX_THIN_ROWS and operand.columns >= _MIN_THIN_COLUMNS
    if not k_major_only and not is_thin:
        if mn_major := operand.transposed.get_aligned_row_major_view():
            return mn_major.transposed, None
        # Keep the source's contiguous axis, unless its lines are so short that the partial last line, which
        # TMA loads slowly, would be significant.
        if operand.row_stride == 1 and operand.column_stride != 1 and operand.rows > _MAX_SHORT_LINE_ELEMENTS:
            copy = _build_copy(operand.transposed, batch)
            return copy.target.transposed, copy
    copy = _build_copy(operand, batch)
    return copy.target, copy


def _build_copy(source: Matrix, batch: int) -> Copy:
    is_long = source.columns * source.data_type.size > 8 * LINE_BYTES
    alignment = LINE_BYTES if is_long else VECTOR_BYTES
    return Copy(source, batch, round_up(source.columns, alignment // source.data_type.size))


def _count_blocks(copy: Copy) -> int:
    source = copy.source
    if source.column_stride == 1:
        return ceil_div(copy.size_bytes, _ROW_BYTES_PER_BLOCK)
    tiles_per_matrix = ceil_div(source.rows, _TILE_ROWS) * ceil_div(
        source.columns * source.data_type.size, _TILE_BYTES
    )
    return copy.matrix_count * tiles_per_matrix
