"""For each data type, the kernel that loops over the GPU's fastest instruction for it."""

from typing import NamedTuple

from tcbench.common.dtypes import DataType
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel


class PeakKernel(NamedTuple):
    data_type: DataType
    kernel: Kernel
    operations_per_round: int  # of a block
    blocks_per_sm: int


# Peak name, data type, minimum capability, CuTe's instruction, multiply-adds per warp. Later entries
# override.
_WARP_INSTRUCTIONS = (
    ("fp16", DataType.FP16, 75, "SM75_16x8x8_F32F16F16F32_TN", 16 * 8 * 8),
    ("fp16", DataType.FP16, 80, "SM80_16x8x16_F32F16F16F32_TN", 16 * 8 * 16),
    ("bf16", DataType.BF16, 80, "SM80_16x8x16_F32BF16BF16F32_TN", 16 * 8 * 16),
    ("tf32", DataType.FP32, 80, "SM80_16x8x8_F32TF32TF32F32_TN", 16 * 8 * 8),
    ("fp8", DataType.FP8, 89, "SM89_16x8x32_F32E4M3E4M3F32_TN", 16 * 8 * 32),
    ("int8", DataType.INT8, 75, "SM75_8x8x16_S32S8S8S32_TN", 8 * 8 * 16),
    ("int8", DataType.INT8, 80, "SM80_16x8x32_S32S8S8S32_TN", 16 * 8 * 32),
    ("fp32", DataType.FP32, 75, "Fma<float>", 32),
    ("fp64", DataType.FP64, 75, "Fma<double>", 32),
    ("fp64", DataType.FP64, 80, "SM80_8x8x4_F64F64F64F64_TN", 8 * 8 * 4),
    ("fp64", DataType.FP64, 90, "SM90::MMA_16x8x4_F64F64F64F64_TN", 16 * 8 * 4),
)
_WARPS, _CHAINS = 8, 16  # of peak_mma.cu
_WGMMA_PEAKS = ("fp16", "bf16", "tf32", "fp8", "int8")


def list_peak_kernels(gpu: Gpu) -> dict[str, PeakKernel]:
    kernels = {}
    for name, data_type, capability, instruction, multiply_adds in _WARP_INSTRUCTIONS:
        if gpu.is_hopper and name in _WGMMA_PEAKS:
            accumulator = DataType.INT32 if data_type.is_integer else DataType.FP32
            kernel = Kernel(
                "harness/peak_wgmma.cu", "peak", INPUT=data_type.cuda_type, ACCUMULATOR=accumulator.cuda_type
            )
            kernels[name] = PeakKernel(data_type, kernel, 2 * 128 * 256 * (128 // data_type.size), 1)
        elif gpu.capability >= capability:
            kernel = Kernel("harness/peak_mma.cu", "peak", INSTRUCTION=instruction)
            kernels[name] = PeakKernel(data_type, kernel, 2 * multiply_adds * _WARPS * _CHAINS, 2)
    return kernels
