"""The tuned sums: selects a configuration of kernels/reductions/sum.cu, and plans its launches."""

from dataclasses import dataclass
from typing import override

from tcbench.common.dtypes import DataType
from tcbench.common.sizes import MAX_CLUSTER_SIZE, WARP_SIZE, ceil_div, next_power_of_two
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import allocate_workspace
from tcbench.cuda.plan import Plan
from tcbench.reductions.layout import Addresses, Segments, get_kernel

_LOADS_IN_FLIGHT = 4  # vectors per thread: enough to saturate memory bandwidth
_MAX_VECTORS_PER_LANE = 8
_VECTORS_PER_BLOCK = 1024  # for 256 threads
_MAX_THREADS = 1024


@dataclass(frozen=True)
class SumConfig:
    """A thread group of `lane_count` threads sums `span_count` segments."""

    lane_count: int
    vectors_per_lane: int  # loaded from each segment in one iteration
    span_count: int = 1
    thread_count: int = 256
    split_count: int = 1  # blocks per segment
    uses_cluster: bool = False  # a segment's blocks form a cluster; otherwise a second launch adds their sums
    uses_tensor_cores: bool = False  # no speedup: the loads hide the additions in both cases

    @override
    def __str__(self) -> str:
        shape = f"{self.lane_count} lanes × {self.vectors_per_lane} vectors × {self.span_count} segments"
        if self.split_count > 1:
            shape += f", {'clusters of ' * self.uses_cluster}{self.split_count} blocks a segment"
        return f"{'tensor cores' if self.uses_tensor_cores else 'shuffles'}, {shape}"


def select_sum_config(segments: Segments, gpu: Gpu) -> SumConfig:
    vector_count = segments.segment_length // segments.vector_size
    if vector_count <= 2 * WARP_SIZE:
        return _select_warp_config(segments, vector_count)
    return _select_block_config(segments, vector_count, gpu)


def _select_warp_config(segments: Segments, vector_count: int) -> SumConfig:
    length = segments.segment_length
    if vector_count > 4:
        lane_count = min(next_power_of_two(vector_count), WARP_SIZE)  # each load of a warp is then contiguous
    elif segments.is_vector_aligned(length):
        lane_count = vector_count & -vector_count
    else:
        lane_count = next_power_of_two(min(ceil_div(length, 4), 4))  # distributes the scalar loads
    load_count = 1 if segments.is_small else _LOADS_IN_FLIGHT
    vectors_per_lane = ceil_div(vector_count, lane_count)
    span_count = ceil_div(load_count, vectors_per_lane) if vector_count else 2 * load_count
    return SumConfig(lane_count, vectors_per_lane, span_count)


def _select_block_config(segments: Segments, vector_count: int, gpu: Gpu) -> SumConfig:
    """Short blocks, with one iteration of loads each, minimize idle SMs in the last wave."""
    split_count = ceil_div(vector_count, _VECTORS_PER_BLOCK)
    # A cluster saves the second launch, which outweighs a few more loads per thread.
    uses_cluster = gpu.is_hopper and 2 < split_count <= MAX_CLUSTER_SIZE * (4 if segments.is_small else 2)
    if uses_cluster:
        split_count = min(next_power_of_two(split_count), MAX_CLUSTER_SIZE)
    elif split_count == 2 or not segments.is_small:
        split_count = ceil_div(vector_count, _MAX_THREADS * _LOADS_IN_FLIGHT)
    vectors_per_block = ceil_div(vector_count, split_count)
    load_count = 2 if vectors_per_block <= _VECTORS_PER_BLOCK // 2 else _LOADS_IN_FLIGHT
    max_threads = 512 if uses_cluster else _MAX_THREADS
    thread_count = min(max(next_power_of_two(ceil_div(vectors_per_block, load_count)), 64), max_threads)
    vectors_per_lane = min(ceil_div(vectors_per_block, thread_count), _MAX_VECTORS_PER_LANE)
    return SumConfig(thread_count, vectors_per_lane, 1, thread_count, split_count, uses_cluster)


def plan_sum(segments: Segments, gpu: Gpu, config: SumConfig | None = None) -> Plan[Addresses]:
    config = config or select_sum_config(segments, gpu)
    vector_size, length, split_count = segments.vector_size, segments.segment_length, config.split_count
    if split_count == 1:
        span = length
        segments_per_block = config.thread_count // config.lane_count * config.span_count
        block_count = ceil_div(segments.segment_count, segments_per_block)
    else:
        span = vector_size * ceil_div(length, vector_size * split_count)
        split_count = split_count if config.uses_cluster else ceil_div(length, span)
        block_count = segments.segment_count * split_count
    max_scalar_loads = 0 if segments.is_vector_aligned(length) else min(span, 2 * (vector_size - 1))
    kernel = get_kernel(
        "sum.cu",
        "segmented_sum",
        INPUT=segments.data_type.cuda_type,
        THREADS=config.thread_count,
        LANES=config.lane_count,
        VECTORS=config.vectors_per_lane,
        SPANS=config.span_count,
        SCALAR_LOADS=ceil_div(max_scalar_loads, config.lane_count),
        HAS_LOOP=int(span // vector_size > config.lane_count * config.vectors_per_lane),
        SPLIT=int(split_count > 1),
        CLUSTER=split_count if config.uses_cluster else 1,
        TENSOR_CORES=int(config.uses_tensor_cores),
    )

    def launch(addresses: Addresses) -> None:
        x, out = addresses
        params = segments.pack_params(x, out, span=span, split_count=split_count)
        if segments.data_type is DataType.FP32:  # the partial sums of the previous launch
            kernel.launch_chained(block_count, params, early=True)
        else:
            kernel.launch(block_count, params)

    first_pass = Plan(str(config), (kernel,), launch)
    if split_count == 1 or config.uses_cluster:
        return first_pass
    return add_partial_sum_pass(first_pass, block_count, split_count, gpu)


def add_partial_sum_pass(
    first_pass: Plan[Addresses], partial_count: int, partials_per_sum: int, gpu: Gpu
) -> Plan[Addresses]:
    """`first_pass` writes `partial_count` FP32 values. The added pass sums each `partials_per_sum`."""
    second_pass = plan_sum(Segments(DataType.FP32, partial_count, partials_per_sum), gpu)

    def launch(addresses: Addresses) -> None:
        x, out = addresses
        partials = allocate_workspace(partial_count * DataType.FP32.size)
        first_pass.launch(Addresses(x, partials.ptr))
        second_pass.launch(Addresses(partials.ptr, out))

    return Plan(first_pass.label, first_pass.kernels + second_pass.kernels, launch)
