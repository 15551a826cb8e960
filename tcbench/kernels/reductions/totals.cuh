// Sums one value per warp of a block, or per block of a cluster, in a fixed order.
// THREADS is the block size and CLUSTER the cluster size. A kernel calls each function at most once.
#pragma once

#include "reductions/params.cuh"

#if CLUSTER > 1
#include "hopper/sync.cuh"
#endif

constexpr int WARPS = THREADS / WARP_SIZE;
static_assert(THREADS % WARP_SIZE == 0 && WARPS <= WARP_SIZE, "THREADS must be 1 to 32 complete warps");

struct Totals {
  float prefix;  // the sum over lower ranks
  float total;
};

// In lane i, `value` is the value of rank i, or zero.
__device__ inline Totals compute_totals(int rank, float value) {
  return {sum_lanes(get_lane_index() < rank ? value : 0), sum_lanes(value)};
}

__device__ inline Totals reduce_across_warps(float warp_total) {
  __shared__ float totals[WARPS];
  if (get_lane_index() == 0) totals[get_warp_index()] = warp_total;
  __syncthreads();
  return compute_totals(get_warp_index(), get_lane_index() < WARPS ? totals[get_lane_index()] : 0);
}

// Each block sends its total to every block. The single phase of `barrier` completes on the local thread 0's
// arrival and the bytes of all CLUSTER totals, so no block exits while a store to it is in flight.
__device__ inline Totals reduce_across_cluster(float block_total) {
#if CLUSTER > 1
  __shared__ Barrier barrier;
  __shared__ uint4 totals[CLUSTER];
  if (threadIdx.x == 0) {
    barrier.init(1);
    barrier.arrive_expect_tx(sizeof(totals));
    fence_barrier_init();
  }
  __syncthreads();
  cluster_arrive();
  cluster_wait();  // every block has started, and its barrier is initialized
  const int rank = blockIdx.x % CLUSTER;
  if (threadIdx.x < CLUSTER)
    send_to_block(threadIdx.x, &totals[rank], make_uint4(__float_as_uint(block_total), 0, 0, 0), barrier);
  barrier.wait(0);
  return compute_totals(rank, get_lane_index() < CLUSTER ? __uint_as_float(totals[get_lane_index()].x) : 0);
#else
  return {0, block_total};
#endif
}
