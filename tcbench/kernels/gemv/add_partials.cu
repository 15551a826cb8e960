// The second launch of a GEMV with more K splits than a cluster supports: adds the partial sums in a fixed
// order and stores y. A block reduces OUTPUTS_PER_BLOCK adjacent elements of y, and a thread up to UNROLL
// partial sums of one element, so the kernel takes one round trip to L2.
#include "gemv/arguments.cuh"

constexpr int THREADS = 256, WARPS = THREADS / WARP_SIZE;
constexpr int GROUPS = THREADS / OUTPUTS_PER_BLOCK;
constexpr int UNROLL = MAX_SPLIT_COUNT / GROUPS;
static_assert(WARP_SIZE % OUTPUTS_PER_BLOCK == 0 && MAX_SPLIT_COUNT % GROUPS == 0,
              "threads must partition the splits");

LAUNCH_SHAPE(add_partials, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS)
    add_partials(const GemvArguments arguments, const uint32_t split_count) {
  __shared__ Accumulator warp_sums[WARPS][OUTPUTS_PER_BLOCK];
  const uint32_t slot = threadIdx.x % OUTPUTS_PER_BLOCK, group = threadIdx.x / OUTPUTS_PER_BLOCK;
  const uint32_t index = blockIdx.x * OUTPUTS_PER_BLOCK + slot;
  wait_for_previous_kernel();

  Accumulator partials[UNROLL] = {};
  const Accumulator* source = arguments.get_partial_address(group, split_count, index);
#pragma unroll
  for (int u = 0; u < UNROLL; ++u, source += int64_t(GROUPS) * arguments.output_count)
    if (index < arguments.output_count && group + u * GROUPS < split_count) partials[u] = *source;

  Accumulator sum = 0;
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) sum += partials[u];
#pragma unroll
  for (int distance = OUTPUTS_PER_BLOCK; distance < WARP_SIZE; distance *= 2)
    sum += __shfl_xor_sync(ALL_LANES, sum, distance);
  if (threadIdx.x % WARP_SIZE < OUTPUTS_PER_BLOCK) warp_sums[threadIdx.x / WARP_SIZE][slot] = sum;
  __syncthreads();

  if (group == 0 && index < arguments.output_count) {
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp) sum += warp_sums[warp][slot];
    arguments.store(index, sum);
  }
}
