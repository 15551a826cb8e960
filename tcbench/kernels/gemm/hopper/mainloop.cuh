// The ring buffer of stages between the producer and the consumers, and their loops over K.
#pragma once

#include "gemm/hopper/loader.cuh"

// full[s]:   the producer arrives once, and TMA counts the stage's bytes. Consumers wait on it.
// empty[s]:  each warp that reads the stage, in each block of the multicast cluster, arrives once. The
//            producer waits on it, because its multicast overwrites the stage in all of those blocks.
struct Pipeline {
  using Position = RingPosition<STAGES>;
  static constexpr int MULTICAST_BLOCKS = CLUSTER_M * CLUSTER_N;
  static_assert(STAGES >= 2, "STAGES must be at least 2: a stage is released after the next one has started");

  Barrier full[STAGES], empty[STAGES];

  // Called by one thread. With one lane per barrier, the lanes would be serialized, with a fence for each.
  __device__ void init() {
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage) {
      full[stage].init(1);
      empty[stage].init(4 * CONSUMERS_PER_TILE * MULTICAST_BLOCKS);
    }
  }

  __device__ void wait_until_empty(Position position) {
    if (position.phase > 0) empty[position.index].wait(position.phase % 2 ^ 1);
  }
  __device__ void wait_until_full(Position position) { full[position.index].wait(position.phase % 2); }

  __device__ void release(int stage) {
    const int lane = threadIdx.x % WARP_SIZE;
    if (lane >= MULTICAST_BLOCKS) return;
    if constexpr (MULTICAST_BLOCKS == 1) empty[stage].arrive();
    else empty[stage].arrive_in_block(lane);
  }

  // A block must not exit before it has received all arrivals from the other blocks of its cluster.
  __device__ void drain(Position position) {
    if constexpr (MULTICAST_BLOCKS > 1)
      for (int i = 0; i < STAGES; ++i, position.advance()) wait_until_empty(position);
  }
};

__device__ inline void load_tile(const Params& params, const Tile& tile, Stage* stages, Pipeline& pipeline,
                                 Pipeline::Position& position) {
#pragma unroll 1
  for (int k_tile = 0; k_tile < tile.k_tile_count; ++k_tile, position.advance()) {
    pipeline.wait_until_empty(position);
    stages[position.index].load(params, pipeline.full[position.index], tile, k_tile);
  }
}

__device__ inline void promote_partial(Mma::Accumulators& accumulators, Mma::Accumulators& partial) {
  partial.fence_registers();
#pragma unroll
  for (int i = 0; i < Mma::Accumulators::REGISTERS; ++i) accumulators.registers[i] += partial.registers[i];
  accumulators.fence_registers();
}

// Three accumulation strategies. After `begin`, `add_stage` multiplies each stage and releases it once it has
// been read, and `finish` leaves the result in `accumulators`.

// Accumulates in the tensor cores.
struct TensorCoreAccumulation {
  // An instruction depends on the previous one with the same accumulators. Two row blocks are independent
  // already. A single consumer's short instructions alternate between two dependency chains.
  static constexpr int CHAINS = CONSUMERS == 1 && TILE_N <= 64 && sizeof(Accumulator) == 4 ? 2 : 1;
  // Large tiles have few stages, so each is released as soon as it is read, while another consumer keeps the
  // tensor cores busy. Otherwise one K tile stays in flight, and a stage is released one step later.
  static constexpr bool RELEASES_EAGERLY = CONSUMERS_PER_TILE > 1 && STAGES <= 4;

  Mma::Accumulators accumulators[ROW_BLOCKS], second_chain;
  int previous_stage;

  __device__ void begin() {}

  __device__ void add_stage(uint32_t a, uint32_t b, int stage, bool is_first, Pipeline& pipeline) {
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < Mma::STEPS; ++step)
#pragma unroll
      for (int row_block = 0; row_block < ROW_BLOCKS; ++row_block)
        Mma::multiply_step(step % CHAINS ? second_chain : accumulators[row_block],
                           a + row_block * PANEL_BYTES, step, b, step, !is_first || step >= CHAINS);
    wgmma_commit();
    wgmma_wait<RELEASES_EAGERLY ? 0 : 1>();
    if (RELEASES_EAGERLY || !is_first) pipeline.release(RELEASES_EAGERLY ? stage : previous_stage);
    previous_stage = stage;
  }

  __device__ void finish(Pipeline& pipeline) {
    wgmma_wait<0>();
    for (auto& row_block : accumulators) row_block.fence_registers();
    if constexpr (!RELEASES_EAGERLY) pipeline.release(previous_stage);
    if constexpr (CHAINS == 2) promote_partial(accumulators[0], second_chain);
  }
};

// The fp8 instructions accumulate with only about 14 bits of precision, so each K tile's product is computed
// separately and added in FP32. Meanwhile the other consumer keeps the tensor cores busy.
struct PromotedAccumulation {
  Mma::Accumulators accumulators[ROW_BLOCKS];

  __device__ void begin() {
    for (auto& row_block : accumulators) row_block = {};
  }

  __device__ void add_stage(uint32_t a, uint32_t b, int stage, bool, Pipeline& pipeline) {
#pragma unroll
    for (int row_block = 0; row_block < ROW_BLOCKS; ++row_block) {
      Mma::Accumulators partial;
      Mma::multiply(partial, a + row_block * PANEL_BYTES, b, false);
      wgmma_commit();
      wgmma_wait<0>();
      if (row_block == ROW_BLOCKS - 1) pipeline.release(stage);
      promote_partial(accumulators[row_block], partial);
    }
  }

  __device__ void finish(Pipeline&) {}
};

// For FP32 as two fp16 terms: a line holds 32 high terms, then their 32 low terms. Tensor cores truncate when
// they add, so the high products are promoted after every stage. The cross products are 2^11 times smaller
// and need no promotion. The product of two low terms is below FP32's precision, and is omitted.
struct SplitAccumulation {
  static_assert(!SPLITS_FP32 || ROW_BLOCKS == 1, "SPLITS_FP32 has registers for only one row block");
  Mma::Accumulators accumulators[ROW_BLOCKS], cross;

  __device__ void begin() { accumulators[0] = cross = {}; }

  __device__ void add_stage(uint32_t a, uint32_t b, int stage, bool, Pipeline& pipeline) {
    constexpr int FIRST_LOW_STEP = Mma::STEPS / 2;
    Mma::Accumulators high;
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < FIRST_LOW_STEP; ++step) {
      Mma::multiply_step(high, a, step, b, step, step > 0);
      Mma::multiply_step(cross, a, step, b, FIRST_LOW_STEP + step, true);
      Mma::multiply_step(cross, a, FIRST_LOW_STEP + step, b, step, true);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pipeline.release(stage);
    promote_partial(accumulators[0], high);
  }

  __device__ void finish(Pipeline&) {
    cross.fence_registers();
#pragma unroll
    for (int i = 0; i < Mma::Accumulators::REGISTERS; ++i)
      accumulators[0].registers[i] += cross.registers[i] / LOW_TERM_SCALE;
  }
};

using TileAccumulation =
    Conditional<SPLITS_FP32, SplitAccumulation,
                Conditional<is_same<Input, __nv_fp8_e4m3>, PromotedAccumulation, TensorCoreAccumulation>>;

// Calls `after_step` with each K tile's index.
template <class AfterStep>
__device__ inline void multiply_tile(TileAccumulation& accumulation, const Tile& tile, int consumer,
                                     const Stage* stages, Pipeline& pipeline, Pipeline::Position& position,
                                     AfterStep after_step) {
  // In the ping-pong schedule, one consumer multiplies while the other stores. A barrier orders their MMAs.
  using OrderBarrier = NamedBarrier<2 * WARPGROUP_SIZE>;
  accumulation.begin();
  if (PING_PONG && position.index + position.phase > 0) OrderBarrier{PING_PONG_ORDER + consumer}.wait();
  int k_tile = 0;
#pragma unroll 1
  do {
    const Stage& stage = stages[position.index];
    pipeline.wait_until_full(position);
    accumulation.add_stage(
        get_shared_address(&stage.a) + consumer % CONSUMERS_PER_TILE * ROW_BLOCKS * PANEL_BYTES,
        get_shared_address(&stage.b), position.index, k_tile == 0, pipeline);
    position.advance();
    after_step(k_tile);
  } while (++k_tile < tile.k_tile_count);
  if (PING_PONG) OrderBarrier{PING_PONG_ORDER + 1 - consumer}.arrive();
  accumulation.finish(pipeline);
}
