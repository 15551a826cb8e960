"""The layout of a segmented array, which is a planner's input, and the kernels' parameters. Needs no GPU."""

from ctypes import Structure, c_int32, c_int64, c_uint64
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

from tcbench.common.dtypes import DataType
from tcbench.common.sizes import VECTOR_BYTES, ceil_div
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel
from tcbench.cuda.plan import Plan

INPUT_TYPES = {str(data_type): data_type for data_type in (DataType.FP16, DataType.BF16)}
MAX_SMALL_ELEMENT_COUNT = 2**20  # up to this size, latency dominates a call's time


class SegmentParams(Structure):
    """See kernels/reductions/params.cuh."""

    _fields_ = (
        *((name, c_uint64) for name in ("x", "out", "workspace")),
        *((name, c_int64) for name in ("element_count", "segment_length")),
        *((name, c_int32) for name in ("span", "split_count")),
    )


@lru_cache(maxsize=1024)
def _pack_fields(*fields: int) -> bytes:
    return bytes(SegmentParams(*fields))


@dataclass(frozen=True)
class Segments:
    """`element_count` values in segments of `segment_length`, which is at most `element_count`.

    The input and a scan's output begin `x_misalignment` and `out_misalignment` elements past a multiple of
    16 bytes.
    """

    data_type: DataType
    element_count: int
    segment_length: int
    x_misalignment: int = 0
    out_misalignment: int = 0

    @property
    def segment_count(self) -> int:
        return ceil_div(self.element_count, self.segment_length)

    @property
    def vector_size(self) -> int:
        return VECTOR_BYTES // self.data_type.size

    @property
    def is_small(self) -> bool:
        return self.element_count <= MAX_SMALL_ELEMENT_COUNT

    def is_vector_aligned(self, span: int) -> bool:
        """Whether every range of `span` values consists of complete, aligned vectors."""
        counts = span, self.element_count, self.x_misalignment, self.out_misalignment
        return not any(count % self.vector_size for count in counts)

    def supports_tensor_cores(self, gpu: Gpu) -> bool:
        return gpu.capability >= 80 and self.data_type in (DataType.FP16, DataType.BF16)

    def pack_params(self, x: int, out: int, workspace: int = 0, span: int = 0, split_count: int = 1) -> bytes:
        return _pack_fields(x, out, workspace, self.element_count, self.segment_length, span, split_count)


class Addresses(NamedTuple):
    x: int
    out: int


@cache
def get_kernel(file: str, entry: str, **defines: str | int) -> Kernel:
    """Cached, so that a kernel that plans of many sizes share is loaded once."""
    return Kernel(f"reductions/{file}", entry, SegmentParams, **defines)


def plan_single_launch(
    label: str, kernel: Kernel, block_count: int, segments: Segments, span: int = 0
) -> Plan[Addresses]:
    def launch(addresses: Addresses) -> None:
        kernel.launch(block_count, segments.pack_params(*addresses, span=span))

    return Plan(label, (kernel,), launch)
