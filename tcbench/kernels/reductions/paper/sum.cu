// The paper's sums. With P the matrix whose row 0 is ones, X·Pᵀ has X's row sums in column 0, and P·X has
// its column sums in row 0. tile.cuh describes the work partition.
//
// ATOMIC adds all segments into out[0], which starts at zero. A block's total is added after a barrier
// (1), or by the last warp to arrive (2).
#include "reductions/paper/tile.cuh"

using SegmentParams = BasicSegmentParams<float>;

constexpr int AFTER_BARRIER = 1;
static_assert(!ATOMIC || (PACKED && !COOPERATE && GROUPS == 1), "ATOMIC requires one sum per warp");

// Column 0 of the result has the sum of each segment of the group.
__device__ inline Tile sum_group(const TileGroup& group) {
  const auto is_row_0 = [](int row, int) { return row == 0; };
  const auto is_column_0 = [](int, int column) { return column == 0; };
  Accumulator partial;
  // Tensor cores truncate when accumulating, so each product starts from zero and is added with rounding.
  if constexpr (PACKED) {
    const auto p = make_indicator<OperandA<Input>>(is_row_0);
    for (int t = group.get_first_tile(); t < group.get_tile_count(); t += TileGroup::WARPS_PER_GROUP)
      partial += Accumulator().add_product(p, group.load<OperandB<Input>>(t));
  } else {
    const auto p_transposed = make_indicator<OperandB<Input>>(is_column_0);
    for (int t = group.get_first_tile(); t < group.get_tile_count(); t += TileGroup::WARPS_PER_GROUP)
      partial += Accumulator().add_product(group.load<OperandA<Input>>(t), p_transposed);
  }
  Tile sums = partial.to_tile();
  if constexpr (PACKED || COOPERATE) {
    const auto p_transposed = make_indicator<OperandB<__nv_bfloat16>>(is_column_0);
    if constexpr (PACKED) sums = multiply_split(sums, p_transposed);
    if constexpr (COOPERATE) sums = multiply_split(gather_columns(sums), p_transposed);
  }
  return sums;
}

__device__ inline void accumulate_atomically(const SegmentParams& params) {
  __shared__ float block_total;
  __shared__ int arrival_count;
  if (threadIdx.x == 0) block_total = 0, arrival_count = 0;
  __syncthreads();
  const float sum = sum_group(TileGroup(params, 0)).entries[0];
  if (get_lane_index() == 0) atomicAdd(&block_total, sum);
  if constexpr (ATOMIC == AFTER_BARRIER) {
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(params.out, block_total);
  } else if (get_lane_index() == 0) {
    __threadfence_block();  // orders the sum before the arrival count
    if (atomicAdd(&arrival_count, 1) == WARPS - 1) {
      __threadfence_block();
      atomicAdd(params.out, atomicExch(&block_total, 0.0f));
    }
  }
}

LAUNCH_SHAPE(paper_sum, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS) paper_sum(const SegmentParams params) {
#if ATOMIC
  accumulate_atomically(params);
#else
#pragma unroll
  for (int g = 0; g < GROUPS; ++g) {
    const TileGroup group(params, g);
    const Tile sums = sum_group(group);
#pragma unroll
    for (int i = 0; i < Tile::ENTRIES; ++i) {
      const int row = Tile::get_row(i);
      const bool is_sum = Tile::get_column(i) == 0 && (!PACKED || row == 0) && group.get_first_tile() == 0;
      if (is_sum && group.contains(0, row, 0))
        params.out[group.first_segment + row * TileGroup::SEGMENT_STEP] = sums.entries[i];
    }
  }
#endif
}
