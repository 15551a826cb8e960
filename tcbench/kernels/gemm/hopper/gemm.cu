// The Hopper GEMM: C = alpha * A * B + beta * C in fp16, bf16, tf32, fp8 or int8, or FP32 split into fp16.
//
// A and B each have stride 1 along one axis, and their other strides and addresses are multiples of 16 bytes.
// Sizes are arbitrary, because TMA fills out-of-bounds elements with zeros.
//
// Blocks are persistent: each processes a sequence of tiles (scheduler.cuh). Its warps are specialized:
//   the producer   one thread, which fills a ring buffer of shared-memory stages by TMA (loader.cuh);
//   the consumers  warpgroups, which multiply each stage by wgmma (mainloop.cuh) and then store their rows
//                  of the tile (epilogue.cuh), while the producer loads the next tile.
#include "gemm/hopper/mainloop.cuh"
#include "gemm/hopper/scheduler.cuh"
#include "gemm/hopper/split_fp32.cuh"
#include "gemm/hopper/split_k_store.cuh"
#include "gemm/hopper/staged_store.cuh"

using Epilogue = STORE;

struct Shared {
  Stage stages[STAGES];
  Epilogue epilogue;
  Pipeline pipeline;
};

// Under register pressure, the producer is a full warpgroup that releases most of its registers.
constexpr bool REALLOCATES_REGISTERS =
    CONSUMERS > 1 && (ROW_BLOCKS * TILE_N > 128 || !is_same<TileAccumulation, TensorCoreAccumulation>);
constexpr int PRODUCER_REGISTERS = CONSUMERS == 2 ? 40 : 32, CONSUMER_REGISTERS = CONSUMERS == 2 ? 232 : 160;
constexpr int THREADS = CONSUMERS * WARPGROUP_SIZE + (REALLOCATES_REGISTERS ? WARPGROUP_SIZE : WARP_SIZE);
LAUNCH_SHAPE(gemm, THREADS, sizeof(Shared))

__device__ inline void run_producer(const Params& params, Shared& shared, TileScheduler scheduler) {
  Pipeline::Position position;
  if (!params.schedule.is_tail_region) wait_for_previous_kernel();
  if (params.schedule.launches_dependents) allow_dependent_launch();
  do load_tile(params, scheduler.tile, shared.stages, shared.pipeline, position);
  while (CLUSTER_K == 1 && scheduler.advance());
  shared.pipeline.drain(position);
  // A tail region does not depend on the previous launch, but must not finish before it, because later
  // launches wait only for the tail region.
  const bool is_last_block = blockIdx.x == gridDim.x - 1 && blockIdx.y == gridDim.y - 1;
  if (params.schedule.is_tail_region && is_last_block) wait_for_previous_kernel();
}

__device__ inline void run_consumer(const Params& params, Shared& shared, TileScheduler scheduler, int warp) {
  if (is_same<Epilogue, TmaStore> && warp == 0 && elect_one()) params.c.prefetch();
  if (!params.schedule.is_tail_region) wait_for_previous_kernel();
  const GemmEpilogueOp op(params.gemm);
  Pipeline::Position position;
  const auto skip_tile = [&] {
    position.skip(scheduler.tile.k_tile_count);
    return scheduler.advance();
  };
  if (PING_PONG && warp / 4 == 1 && !skip_tile()) return;
  TileAccumulation accumulation;
  do {
    // Fetching C at the first step would delay the operands. The consumers' fetches are staggered.
    const int fetch_step =
        scheduler.tile.k_tile_count * (1 + warp / 4 % CONSUMERS_PER_TILE) / (CONSUMERS_PER_TILE + 2);
    const auto fetch_c = [&](int step) {
      if (READS_C && step == fetch_step) shared.epilogue.fetch_c(params.gemm, scheduler.tile, warp);
    };
    multiply_tile(accumulation, scheduler.tile, warp / 4, shared.stages, shared.pipeline, position, fetch_c);
#if SPLITS_FP32
    rescale_accumulators(accumulation.accumulators[0], params, scheduler.tile, warp);
#endif
    shared.epilogue.store(params, op, scheduler.tile, warp, accumulation.accumulators);
  } while (CLUSTER_K == 1 && scheduler.advance() && (!PING_PONG || skip_tile()));
  shared.epilogue.finish();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
#if CLUSTER_M * CLUSTER_N * CLUSTER_K > 1
    __cluster_dims__(CLUSTER_SIZE)
#endif
        gemm(const __grid_constant__ Params params) {
  extern __shared__ __align__(1024) uint8_t memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int warp = get_uniform_warp_index();
  const bool is_producer = warp == CONSUMER_WARPS;

  if (is_producer) {
    if (elect_one()) {
      params.a.prefetch();
      params.b.prefetch();
      shared.pipeline.init();
      shared.epilogue.init();
      fence_barrier_init();
    }
    __syncwarp();
  }
  const TileScheduler scheduler(params.schedule);
  if constexpr (CLUSTER_SIZE > 1) cluster_arrive();
  // The producer has to wait before its first load only if it multicasts to other blocks.
  const NamedBarrier<(CONSUMER_WARPS + 1) * WARP_SIZE> barriers_ready{BARRIERS_READY};
  if constexpr (Pipeline::MULTICAST_BLOCKS > 1) cluster_wait();
  else if (is_producer) barriers_ready.arrive();
  else if (warp < CONSUMER_WARPS) barriers_ready.wait();

  if (warp >= CONSUMER_WARPS) {
    if constexpr (REALLOCATES_REGISTERS) setmaxnreg_dec<PRODUCER_REGISTERS>();
    if (is_producer && elect_one()) run_producer(params, shared, scheduler);
  } else {
    if constexpr (REALLOCATES_REGISTERS) setmaxnreg_inc<CONSUMER_REGISTERS>();
    run_consumer(params, shared, scheduler, warp);
  }
}
