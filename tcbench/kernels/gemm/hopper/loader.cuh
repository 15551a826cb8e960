// Fills a stage with one K tile of A and of B, by TMA.
#pragma once

#include "gemm/hopper/window.cuh"

// EXTENT rows of A or columns of B, in the layouts of wgmma.cuh. The MULTICAST_SIZE blocks of a multicast
// group need the same data, so each loads a slice of the lines and multicasts it to the group.
template <int EXTENT, bool IS_K_MAJOR, int MULTICAST_SIZE>
struct OperandTile {
  static constexpr int PANELS = IS_K_MAJOR ? 1 : ceil_div(EXTENT, 64);
  static constexpr int LINES = IS_K_MAJOR ? EXTENT : TILE_K;
  static constexpr int SLICE_LINES = LINES / MULTICAST_SIZE;
  static_assert(LINES % (8 * MULTICAST_SIZE) == 0, "a slice must be a multiple of the 8-line swizzle");

  alignas(1024) uint8_t bytes[PANELS * LINES * SWIZZLE_BYTES];

  template <class Source>
  __device__ void load(const Source& source, const Barrier& full, int start, int k, int batch, int slice,
                       uint16_t block_mask) {
    const int line = slice * SLICE_LINES;
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      const uint32_t target = get_shared_address(bytes) + panel * PANEL_BYTES + line * SWIZZLE_BYTES;
      const int x = IS_K_MAJOR ? k : start + 64 * panel, y = (IS_K_MAJOR ? start : k) + line;
      if constexpr (MULTICAST_SIZE == 1) source.load(target, full, x, y, batch);
      else source.multicast(target, full, x, y, batch, block_mask);
    }
  }
};

struct Stage {
  OperandTile<TILE_M, A_K_MAJOR, CLUSTER_N> a;
  OperandTile<TILE_N, B_K_MAJOR, CLUSTER_M> b;

  __device__ void load(const Params& params, Barrier& full, const Tile& tile, int k_tile) {
    // Masks of cluster ranks: M varies fastest.
    constexpr int FIRST_COLUMN_MASK = (1 << CLUSTER_M) - 1;
    constexpr int FIRST_ROW_MASK = ((1 << CLUSTER_M * CLUSTER_N) - 1) / FIRST_COLUMN_MASK;
    const int k = (tile.first_k_tile + k_tile) * TILE_K;
    full.arrive_expect_tx(params.schedule.stage_bytes);
    a.load(get_source<'a'>(params), full, tile.row, k, tile.batch * params.schedule.a_has_batch, get_rank_n(),
           FIRST_ROW_MASK << get_rank_m());
    b.load(get_source<'b'>(params), full, tile.column, k, tile.batch * params.schedule.b_has_batch,
           get_rank_m(), FIRST_COLUMN_MASK << get_rank_n() * CLUSTER_M);
  }
};
