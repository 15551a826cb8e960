"""Plans kernels/gemm/tiny_batch.cu, for large batches of small 16-bit matrices."""

from tcbench.common.sizes import ceil_div, previous_power_of_two
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel
from tcbench.cuda.plan import Plan
from tcbench.gemm.layout import Binding, GemmArguments, GemmLayout, Matrix, plan_single_launch

MAX_SIZE = 128
_TARGET_BLOCK_BYTES = 28 * 1024
_MAX_PADDING_FACTOR = 1.5  # shared memory with padding, divided by the bytes of the operands


def supports_tiny_batch(layout: GemmLayout, gpu: Gpu) -> bool:
    return (
        gpu.capability >= 80
        and layout.precision.input.size == 2
        and layout.batch > 1
        and max(layout.m, layout.n, layout.k) <= MAX_SIZE
        and all(_is_dense(matrix) or _is_dense(matrix.transposed) for matrix in (layout.a, layout.b))
        and _is_dense(layout.c)
        and _MAX_PADDING_FACTOR * _count_operand_bytes(layout) <= gpu.shared_bytes_per_block
    )


def plan_tiny_batch(layout: GemmLayout, gpu: Gpu) -> Plan[Binding]:
    operand_bytes = _count_operand_bytes(layout)
    matrices_per_block = previous_power_of_two(_TARGET_BLOCK_BYTES // operand_bytes)
    while matrices_per_block > 1 and layout.batch < 2 * gpu.sm_count * matrices_per_block:
        matrices_per_block //= 2
    defines = layout.defines | {
        "A_K_MAJOR": int(_is_dense(layout.a)),
        "B_K_MAJOR": int(_is_dense(layout.b.transposed)),
        "SIZE_M": layout.m,
        "SIZE_N": layout.n,
        "SIZE_K": layout.k,
        "MATRICES_PER_BLOCK": matrices_per_block,
        "WARPS": 8 if operand_bytes > 1.5 * _TARGET_BLOCK_BYTES else 4,
        "IS_ALIGNED": int(not any(matrix.misalignment for matrix in (layout.a, layout.b, layout.c))),
        "READS_C": int(layout.reads_c),
    }
    kernel = Kernel("gemm/tiny_batch.cu", "tiny_batch", GemmArguments, **defines)
    block_count = ceil_div(layout.batch, matrices_per_block)
    return plan_single_launch(f"tiny_batch, {matrices_per_block} a block", kernel, block_count, layout)


def _is_dense(matrix: Matrix) -> bool:
    """Whether `matrix` is row-major, with no padding between rows or between batch entries."""
    return (
        (matrix.column_stride == 1 or matrix.columns == 1)
        and (matrix.row_stride == matrix.columns or matrix.rows == 1)
        and matrix.batch_stride == matrix.rows * matrix.columns
    )


def _count_operand_bytes(layout: GemmLayout) -> int:
    """Returns the total size of A, B and C for one batch entry."""
    return sum(
        matrix.rows * matrix.columns * matrix.data_type.size for matrix in (layout.a, layout.b, layout.c)
    )
