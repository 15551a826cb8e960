// cub::DeviceSegmentedReduce for segments of one size, which cuda.compute exposes only through offsets. CUB's
// kernel, with its tuning, is compiled as a device function so that an extern "C" entry point can call it.
#include <cub/device/dispatch/kernels/kernel_reduce.cuh>
#include <cub/device/dispatch/tuning/tuning_segmented_reduce.cuh>

#undef __launch_bounds__
#define __launch_bounds__(...)
#undef _CCCL_KERNEL_ATTRIBUTES
#define _CCCL_KERNEL_ATTRIBUTES __device__ __forceinline__
#include <cub/device/dispatch/kernels/kernel_segmented_reduce.cuh>

#include "reductions/params.cuh"

namespace reduce = cub::detail::segmented_reduce;
using SegmentParams = BasicSegmentParams<float>;
using Selector = reduce::policy_selector_from_types<float, int, cuda::std::plus<float>>;
constexpr auto POLICY = cub::detail::current_policy<Selector>();
constexpr int THREADS = POLICY.large_reduce.threads_per_block;

// Matches the choice of CUB's dispatch.
LAUNCH_SHAPE(get_segments_per_block, 1, 0)
extern "C" __global__ void get_segments_per_block(int* count, int length) {
  constexpr auto SMALL = POLICY.small_reduce, MEDIUM = POLICY.medium_reduce;
  *count = length <= SMALL.items_per_tile()    ? SMALL.segments_per_block()
           : length <= MEDIUM.items_per_tile() ? MEDIUM.segments_per_block()
                                               : 1;
}

// By default the compiler allocates 40 registers. With 32, a third more blocks are resident.
#if FULL_OCCUPANCY
#define REGISTER_LIMIT __maxnreg__(32)
#else
#define REGISTER_LIMIT __attribute__((launch_bounds(THREADS)))
#endif

// `split_count` is the segment count.
LAUNCH_SHAPE(fixed_size, THREADS, 0)
extern "C" __global__ void REGISTER_LIMIT fixed_size(const SegmentParams params) {
  reduce::DeviceFixedSizeSegmentedReduceKernel<Selector>(
      params.x, params.out, int(params.segment_length), params.split_count, cuda::std::plus<float>{}, 0.f,
      (float*)nullptr, 0, 0);
}
