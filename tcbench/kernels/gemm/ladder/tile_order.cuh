// Maps a block to its tile of C. The grid is one-dimensional, since y and z are limited to 65535.
#pragma once

#include "gemm/arguments.cuh"

struct TileOrigin {
  int batch, row, column;
};

// Blocks traverse a band of tile rows in column-major order, then the next band. Concurrent blocks therefore
// cover a nearly square region of C, and share rows of A and columns of B in L2.
template <int TILE_M, int TILE_N>
__device__ inline TileOrigin get_tile_origin(int m, int n) {
  constexpr uint32_t BAND_TILES = 2048 / TILE_M;
  const uint32_t tiles_m = ceil_div(m, TILE_M), tiles_n = ceil_div(n, TILE_N);
  const uint32_t batch = blockIdx.x / (tiles_m * tiles_n), tile = blockIdx.x % (tiles_m * tiles_n);
  const uint32_t band_start = tile / tiles_n / BAND_TILES * BAND_TILES;
  const uint32_t band_height = min(BAND_TILES, tiles_m - band_start);
  const uint32_t index_in_band = tile - band_start * tiles_n;
  return {int(batch), int(band_start + index_in_band % band_height) * TILE_M,
          int(index_in_band / band_height) * TILE_N};
}
