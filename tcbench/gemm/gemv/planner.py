"""Plans the GEMV kernels, for any GEMM with N = 1."""

from ctypes import Structure, c_double, c_float, c_int64, c_uint32, c_uint64
from functools import cache, lru_cache

from tcbench.common.dtypes import DataType
from tcbench.common.errors import Unsupported
from tcbench.common.sizes import MAX_GRID_DIMENSION, VECTOR_BYTES, ceil_div
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel, allocate_workspace
from tcbench.cuda.plan import Plan
from tcbench.gemm.gemv.config import MAX_SPLIT_COUNT, GemvConfig, MatrixStorage, select_gemv_config
from tcbench.gemm.layout import PARAMS_CACHE_SIZE, Binding, GemmLayout

_INPUT_TYPES = (DataType.FP16, DataType.BF16, DataType.FP32, DataType.FP64)
_OUTPUTS_PER_REDUCTION_BLOCK = 8


@cache
def _define_arguments_structure(accumulator: DataType) -> type[Structure]:
    """Returns the structure of kernels/gemv/arguments.cuh, whose alpha and beta have type `accumulator`."""
    scalar = c_double if accumulator is DataType.FP64 else c_float

    class EpilogueOp(Structure):
        _fields_ = (("alpha", scalar), ("beta", scalar))

    class GemvArguments(Structure):
        _fields_ = (
            *((name, c_uint64) for name in ("a", "x")),
            *((name, c_int64) for name in ("row_stride", "runtime_x_stride")),
            *((name, c_uint32) for name in ("rows", "columns", "lanes_log2", "output_count")),
            ("y", c_uint64),
            ("y_stride", c_int64),
            ("partials", c_uint64),
            ("epilogue_op", EpilogueOp),
            *((name, c_int64) for name in ("a_batch_stride", "x_batch_stride", "y_batch_stride")),
        )

    return GemvArguments


def supports_gemv(layout: GemmLayout) -> bool:
    return (
        layout.n == 1
        and min(layout.m, layout.k) >= 1
        and 1 <= layout.batch <= MAX_GRID_DIMENSION
        and layout.precision.input in _INPUT_TYPES
        and MatrixStorage.from_layout(layout) is not None
    )


def plan_gemv(layout: GemmLayout, gpu: Gpu, config: GemvConfig | None = None) -> Plan[Binding]:
    """Accumulates in FP32, or in FP64 for FP64 inputs. `config` overrides `select_gemv_config`."""
    storage = MatrixStorage.from_layout(layout)
    if storage is None or not supports_gemv(layout):
        raise Unsupported(
            f"GEMV requires N = 1, batch <= {MAX_GRID_DIMENSION}, "
            "and an fp16, bf16, fp32 or fp64 matrix A that is contiguous along one axis"
        )
    config = config or select_gemv_config(storage, gpu)
    if not config.is_valid(storage, gpu):
        raise Unsupported(f"{config} is invalid for {storage} on {gpu.name}")

    grid = (config.count_tiles(storage), config.split_count, layout.batch)
    accumulator = DataType.FP64 if layout.precision.input is DataType.FP64 else DataType.FP32
    structure, split_count = _define_arguments_structure(accumulator), config.split_count
    kernels = _build_kernels(layout, storage, config, structure)
    packed_split_count = bytes(c_uint32(split_count))
    strides = (storage.row_stride, storage.x_stride)
    sizes = (storage.rows, storage.columns, config.lane_count.bit_length() - 1, layout.m)
    batch_strides = (layout.a.batch_stride, layout.b.batch_stride, layout.c.batch_stride)

    @lru_cache(PARAMS_CACHE_SIZE)
    def pack_arguments(binding: Binding, partials_address: int) -> bytes:
        if binding.scale_a or binding.scale_b or (binding.beta and not layout.reads_c):
            raise ValueError(
                "GEMV does not support scale_a or scale_b, and nonzero beta requires layout.reads_c"
            )
        return bytes(
            structure(
                *(binding.a, binding.b, *strides, *sizes, binding.c, layout.c.row_stride),
                *(partials_address, (binding.alpha, binding.beta), *batch_strides),
            )
        )

    def launch_single_pass(binding: Binding) -> None:
        kernels[0].launch(grid, pack_arguments(binding, 0))

    def launch_two_passes(binding: Binding) -> None:
        partials = allocate_workspace(layout.batch * split_count * layout.m * accumulator.size)
        packed_arguments = pack_arguments(binding, partials.ptr)
        kernels[0].launch(grid, packed_arguments)
        reduction_grid = (ceil_div(layout.m, _OUTPUTS_PER_REDUCTION_BLOCK), 1, layout.batch)
        kernels[1].launch_chained(reduction_grid, packed_arguments, packed_split_count, early=True)

    return Plan(
        _format_label(storage, config),
        kernels,
        launch_two_passes if config.has_second_launch else launch_single_pass,
    )


def _build_kernels(
    layout: GemmLayout, storage: MatrixStorage, config: GemvConfig, structure: type[Structure]
) -> tuple[Kernel, ...]:
    operand_defines: dict[str, str | int] = {
        "INPUT": layout.precision.input.cuda_type,
        "OUTPUT": layout.precision.output.cuda_type,
        "BATCHED": int(layout.batch > 1),
        "READS_Y": int(layout.reads_c),
        "X_STRIDED": int(storage.x_stride != 1),
    }
    config_defines = {
        "THREADS": config.thread_count,
        "RESIDENT_BLOCKS": config.blocks_per_sm,
        "PACKET_SIZE": config.packet_size,
        "UNROLL": config.unroll,
        "RAGGED": int(config.is_ragged),
        "BYPASSES_L1": int(config.bypasses_l1 and config.packet_size * storage.element_bytes == VECTOR_BYTES),
        "CLUSTER": config.split_count if config.is_clustered else 1,
        "WRITES_PARTIALS": int(config.has_second_launch),
    }
    if storage.is_k_major:
        main_kernel = Kernel(
            "gemv/row_dots.cu",
            "row_dots",
            structure,
            **operand_defines,
            **config_defines,
            ROWS=config.rows_per_thread,
        )
    else:
        main_kernel = Kernel(
            "gemv/weighted_rows.cu", "weighted_rows", structure, **operand_defines, **config_defines
        )
    if not config.has_second_launch:
        return (main_kernel,)
    reduction_defines = {
        "OUTPUTS_PER_BLOCK": _OUTPUTS_PER_REDUCTION_BLOCK,
        "MAX_SPLIT_COUNT": MAX_SPLIT_COUNT,
    }
    return main_kernel, Kernel(
        "gemv/add_partials.cu", "add_partials", structure, **operand_defines, **reduction_defines
    )


def _format_label(storage: MatrixStorage, config: GemvConfig) -> str:
    name = "row_dots" if storage.is_k_major else "weighted_rows"
    loads = (
        f"{config.rows_per_thread}x{config.unroll} loads of {config.packet_size * storage.element_bytes} B"
    )
    parts = [f"{name} {config.group_count}x{config.lane_count} threads", loads]
    if config.is_ragged:
        parts.append("ragged")
    if config.split_count > 1:
        parts.append(
            f"cluster of {config.split_count}" if config.is_clustered else f"{config.split_count} splits"
        )
    return ", ".join(parts)
