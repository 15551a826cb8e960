// Reduces the K splits and stores y. Each of a tile's gridDim.y blocks has a partial sum of every output.
//
// - One block: it stores y.
// - A cluster (CLUSTER > 1, Hopper): each block writes its sums to the shared memory of block 0, which adds
//   them and stores y. The barrier `received` of block 0 expects one arrival, its own, and the bytes of all
//   sums. Only block 0 is written to and waits, so the other blocks may exit early.
// - More blocks (WRITES_PARTIALS): each writes its sums to `partials`, and add_partials.cu follows.
//
// The splits are always added in the same order, so results are bitwise reproducible.
#pragma once

#include "gemv/arguments.cuh"

#if CLUSTER > 1
#include "hopper/sync.cuh"
#endif

constexpr int WARPS = THREADS / WARP_SIZE;

// With one split, these are compile-time constants, which saves instructions in a small GEMV.
__device__ inline uint32_t get_split_count() { return WRITES_PARTIALS ? gridDim.y : CLUSTER; }
__device__ inline uint32_t get_split_index() { return WRITES_PARTIALS || CLUSTER > 1 ? blockIdx.y : 0; }

// Prefetches an element of y, which saves a memory round trip in the epilogue.
__device__ inline void prefetch_output(const GemvArguments& arguments, uint32_t index) {
  if (READS_Y && arguments.epilogue_op.needs_old_value() && index < arguments.output_count)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(arguments.get_y_address(index)));
}

#if CLUSTER > 1
class SplitReducer {
  Accumulator received_sums[CLUSTER][THREADS];
  Barrier received;

 public:
  // Every thread calls this before it reads A. The tile has `slot_count` sums, at most one per thread.
  __device__ void initialize(uint32_t slot_count) {
    if (threadIdx.x == 0) {
      received.init(1);
      received.arrive_expect_tx(CLUSTER * slot_count * sizeof(Accumulator));
    }
    __syncwarp();
    fence_barrier_init();
    cluster_arrive();
  }

  // Every thread calls this before `submit`. By then, block 0 has initialised its barrier.
  __device__ void sync() {
    __syncthreads();
    cluster_wait();
  }

  // Must be called once per slot, even if `index`, the position in y, is out of bounds.
  __device__ void submit(const GemvArguments& arguments, uint32_t slot, uint32_t index, Accumulator sum) {
    send_to_block(0, &received_sums[blockIdx.y][slot], sum, received);
    if (blockIdx.y != 0) return;
    received.wait(0);
    Accumulator total = received_sums[0][slot];
#pragma unroll
    for (int split = 1; split < CLUSTER; ++split) total += received_sums[split][slot];
    if (index < arguments.output_count) arguments.store(index, total);
  }
};
#else
struct SplitReducer {
  __device__ void initialize(uint32_t) {}
  __device__ void sync() { __syncthreads(); }

  __device__ void submit(const GemvArguments& arguments, uint32_t, uint32_t index, Accumulator sum) {
    if (index >= arguments.output_count) return;
    if constexpr (WRITES_PARTIALS) *arguments.get_partial_address(blockIdx.y, gridDim.y, index) = sum;
    else arguments.store(index, sum);
  }
};
#endif
