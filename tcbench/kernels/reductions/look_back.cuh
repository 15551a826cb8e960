// Computes the sum of a segment's preceding tiles from totals that their blocks publish in global memory.
//
// This is decoupled look-back over a fixed tree. Level 0 holds the total of each tile, level 1 that of each
// 32 tiles and level 2 that of each 1024. The last tile under a node publishes it. The base-32 digits of a
// tile's index are therefore the counts of preceding nodes at each level, and a warp reads them all at once.
// No total waits for a chain of predecessors, and the fixed summation order makes results deterministic.
//
// The workspace is a tile counter, then LEVELS rows of one word per block. Each call clears it first.
#pragma once

#include "reductions/instructions.cuh"
#include "reductions/params.cuh"

constexpr uint32_t EMPTY = 0xffffffff;  // a NaN that no addition returns
constexpr int LEVEL_BITS = 5;
// A node above level 0 is published one L2 round trip after its tiles. To avoid that latency, a block reads
// the individual tiles of this many groups of 32 before its own group.
constexpr int NEAR_GROUPS = 4;
constexpr int COUNTER_WORDS = 32;  // a separate cache line

LAUNCH_SHAPE(clear_workspace, 256, 0)
extern "C" __global__ void clear_workspace(uint32_t* workspace, int64_t word_count) {
  allow_dependent_launch();
  const int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < word_count) workspace[index] = index < COUNTER_WORDS ? 0 : EMPTY;
}

// Blocks may start in any order. With tiles assigned by a counter, a block waits only for running blocks.
__device__ inline uint32_t acquire_tile(void* workspace) {
  __shared__ uint32_t tile;
  wait_for_previous_kernel();
  if (threadIdx.x == 0) tile = atomicAdd(static_cast<uint32_t*>(workspace), 1u);
  __syncthreads();
  return tile;
}

// Waits until each word with a non-null address is published. Returns the sum over all lanes' words.
template <int WORDS>
__device__ inline float wait_and_sum(const uint32_t* const (&addresses)[WORDS]) {
  uint32_t words[WORDS];
#pragma unroll
  for (int i = 0; i < WORDS; ++i) words[i] = addresses[i] ? EMPTY : 0;
#ifdef BOUND_WAITS
  const long long start = clock64();
#endif
  for (bool is_pending = true; __any_sync(ALL_LANES, is_pending);) {
#pragma unroll
    for (int i = 0; i < WORDS; ++i)
      if (words[i] == EMPTY) words[i] = load_relaxed(addresses[i]);
    is_pending = false;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) is_pending |= words[i] == EMPTY;
#ifdef BOUND_WAITS
    if (clock64() - start > 2'000'000'000) __trap();
#endif
  }
  float sum = 0;
#pragma unroll
  for (int i = 0; i < WORDS; ++i) sum += __uint_as_float(words[i]);
  return sum_lanes(sum);
}

// One segment's nodes. All lanes of a warp call each method. `split_index` indexes the segment's tiles.
struct LookBackTree {
  uint32_t* nodes;

  __device__ LookBackTree(void* workspace, uint32_t first_tile)
      : nodes(static_cast<uint32_t*>(workspace) + COUNTER_WORDS + first_tile) {}

  __device__ void publish_total(uint32_t split_index, float total) const {
#pragma unroll
    for (int level = 0; level < LEVELS; ++level) {
      const uint32_t index = split_index >> level * LEVEL_BITS;
      if (get_lane_index() == 0) store_relaxed(get_level_address(level) + index, __float_as_uint(total));
      if (level == LEVELS - 1 || index % WARP_SIZE < WARP_SIZE - 1) return;
      total += wait_and_sum({get_left_sibling_address(level, index)});
    }
  }

  __device__ float compute_prefix(uint32_t split_index) const {
    const uint32_t first_near = max(int(split_index / WARP_SIZE) - NEAR_GROUPS, 0) * WARP_SIZE;
    const uint32_t* addresses[LEVELS + NEAR_GROUPS];
#pragma unroll
    for (int level = 1; level < LEVELS; ++level)
      addresses[level - 1] = get_left_sibling_address(level, first_near >> level * LEVEL_BITS);
#pragma unroll
    for (int group = 0; group <= NEAR_GROUPS; ++group) {
      const uint32_t index = first_near + group * WARP_SIZE + get_lane_index();
      addresses[LEVELS - 1 + group] = index < split_index ? get_level_address(0) + index : nullptr;
    }
    return wait_and_sum(addresses);
  }

 private:
  __device__ uint32_t* get_level_address(int level) const { return nodes + int64_t(level) * gridDim.x; }

  // Lane i gets the address of the i-th left sibling of node `index`, or null if there is none.
  __device__ const uint32_t* get_left_sibling_address(int level, uint32_t index) const {
    const int sibling_count = index % WARP_SIZE;
    return get_lane_index() < sibling_count
               ? get_level_address(level) + (index - sibling_count) + get_lane_index()
               : nullptr;
  }
};
