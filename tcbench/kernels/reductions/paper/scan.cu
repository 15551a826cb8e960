// The paper's inclusive scans. With U the upper triangle of ones, X·U scans each row of X. A packed tile
// then adds the rows above, (L·X)·J, where L is the strict lower triangle and J is all ones. tile.cuh
// describes the work partition.
//
// An optional workspace holds the prefix sums of the segments' totals, which make the result one scan.
#include "reductions/paper/tile.cuh"

using SegmentParams = BasicSegmentParams<Input>;

// Fills each row with the last sum of its segment in the tile.
__device__ inline Tile broadcast_last_sum(const Tile& sums) {
  // A quad's last lane has column 15: in entry 5 for its upper row, and in entry 7 for its lower one.
  const int source = PACKED ? WARP_SIZE - 1 : get_lane_index() | 3;
  const float lower = __shfl_sync(ALL_LANES, sums.entries[7], source);
  const float upper = PACKED ? lower : __shfl_sync(ALL_LANES, sums.entries[5], source);
  return Tile::generate([&](int row, int) { return row < TILE_SIZE / 2 ? upper : lower; });
}

__device__ inline void store_tile(const TileGroup& group, int tile, const Tile& sums, Input* out) {
#pragma unroll
  for (int i = 0; i < Tile::ENTRIES; i += 2) {
    const int row = Tile::get_row(i), column = Tile::get_column(i);
    Input* pair = out + group.get_index(tile, row, column);
    if (group.contains(tile, row, column + 1))
      *reinterpret_cast<uint32_t*>(pair) = pack_word<Input>(sums.entries + i);
    else if (group.contains(tile, row, column))
      *pair = Input(sums.entries[i]);
  }
}

LAUNCH_SHAPE(paper_scan, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS) paper_scan(const SegmentParams params) {
  const auto u = make_indicator<OperandB<Input>>([](int row, int column) { return row <= column; });
#if PACKED
  const auto l = make_indicator<OperandA<Input>>([](int row, int column) { return row > column; });
#endif
#if PACKED || COOPERATE
  const auto j = make_indicator<OperandB<__nv_bfloat16>>([](int, int) { return true; });
#endif
#if COOPERATE
  const auto preceding_warps =
      make_indicator<OperandB<__nv_bfloat16>>([](int row, int) { return row < get_warp_index(); });
#endif

#pragma unroll
  for (int g = 0; g < GROUPS; ++g) {
    const TileGroup group(params, g);
    const bool has_carry_in =
        PACKED && params.workspace && group.first_segment > 0 && group.contains(0, 0, 0);
    const float carry_in =
        has_carry_in ? static_cast<const float*>(params.workspace)[group.first_segment - 1] : 0;
    Tile carry = Tile::generate([&](int, int) { return carry_in; });

    for (int base_tile = 0; base_tile < group.get_tile_count(); base_tile += TileGroup::WARPS_PER_GROUP) {
      const int t = base_tile + group.get_first_tile();
      Tile sums = Accumulator().add_product(group.load<OperandA<Input>>(t), u).to_tile();
#if PACKED
      sums += multiply_split(Accumulator().add_product(l, group.load<OperandB<Input>>(t)).to_tile(), j);
#endif
      Tile totals = broadcast_last_sum(sums);
#if COOPERATE
      const Tile z = gather_columns(totals);
      sums += multiply_split(z, preceding_warps);
      totals = multiply_split(z, j);
#endif
      sums += carry;
      store_tile(group, t, sums, params.out);
      carry += totals;
    }
  }
}
