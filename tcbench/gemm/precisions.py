"""The input, accumulator and output data types of each GEMM family."""

from dataclasses import dataclass

from tcbench.common.dtypes import DataType


@dataclass(frozen=True)
class Precision:
    family: str
    input: DataType
    accumulator: DataType
    output: DataType
    variant: str = ""  # the tag in a case name that distinguishes it from the family's base precision

    @property
    def is_tf32(self) -> bool:
        """Whether FP32 inputs are rounded to 11 significant bits before multiplication."""
        return self.family == "TF32GEMM"

    @property
    def peak_type_names(self) -> tuple[str, ...]:
        """The tensor-core data types that can compute this precision, possibly from split inputs."""
        is_16_or_32_bits = self.input.size in (2, 4)
        # Integers can emulate FP64, and on some GPUs fp16 accumulators are as fast as 8-bit types.
        requires_16_bits = is_16_or_32_bits and self.accumulator is DataType.FP32
        return ("fp16", "bf16") if requires_16_bits else ("fp16", "fp8", "int8")


HGEMM = Precision("HGEMM", DataType.FP16, DataType.FP32, DataType.FP16)
HGEMM_FP32_OUT = Precision("HGEMM", DataType.FP16, DataType.FP32, DataType.FP32, "fp32_out")
HGEMM_FP16_ACC = Precision("HGEMM", DataType.FP16, DataType.FP16, DataType.FP16, "fp16_acc")
BF16GEMM = Precision("BF16GEMM", DataType.BF16, DataType.FP32, DataType.BF16)
TF32GEMM = Precision("TF32GEMM", DataType.FP32, DataType.FP32, DataType.FP32)
FP8GEMM = Precision("FP8GEMM", DataType.FP8, DataType.FP32, DataType.BF16)
INT8GEMM = Precision("INT8GEMM", DataType.INT8, DataType.INT32, DataType.INT32)
SGEMM = Precision("SGEMM", DataType.FP32, DataType.FP32, DataType.FP32)
DGEMM = Precision("DGEMM", DataType.FP64, DataType.FP64, DataType.FP64)

BASE_PRECISIONS = (HGEMM, BF16GEMM, TF32GEMM, FP8GEMM, INT8GEMM, SGEMM, DGEMM)
VARIANT_PRECISIONS = (HGEMM_FP32_OUT, HGEMM_FP16_ACC)
FAMILIES = tuple(precision.family for precision in BASE_PRECISIONS)
PRECISIONS_BY_NAME = {
    **dict(zip(("fp16", "bf16", "tf32", "fp8", "int8", "fp32", "fp64"), BASE_PRECISIONS, strict=True)),
    **{precision.variant: precision for precision in VARIANT_PRECISIONS},
}
