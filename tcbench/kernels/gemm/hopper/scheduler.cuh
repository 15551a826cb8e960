// Assigns tiles to a persistent block. The producer and each consumer iterate over them independently.
#pragma once

#include "gemm/hopper/config.cuh"

// Clusters traverse a band of rows along M, then along N, so that the tiles in flight form a near square and
// share their operands in L2. Odd bands are traversed backwards, to start with the columns that L2 holds.
class TileScheduler {
 public:
  Tile tile;  // every block has at least one

  __device__ explicit TileScheduler(const Schedule& schedule)
      : schedule(schedule), index(blockIdx.x / CLUSTER_SIZE) {
    // With one tile per cluster, the grid has the shape of the tiles, so no division delays the first load.
    if (schedule.tile_count > 0) decode_index();
    else if (schedule.is_grid_x_along_n) set_tile(blockIdx.z, blockIdx.y, index);
    else set_tile(blockIdx.z, index, blockIdx.y);
  }

  __device__ bool advance() {
    index += gridDim.x / CLUSTER_SIZE;
    if (index >= schedule.tile_count) return false;
    decode_index();
    return true;
  }

 private:
  const Schedule& schedule;
  uint32_t index;

  __device__ void decode_index() {
    const uint32_t batch = schedule.tiles_per_matrix.divide(index);
    const uint32_t index_in_matrix = index - batch * schedule.tiles_per_matrix.value;
    const uint32_t band = schedule.tiles_per_band.divide(index_in_matrix);
    const uint32_t index_in_band = index_in_matrix - band * schedule.tiles_per_band.value;
    const Divisor height = band == schedule.last_band ? schedule.last_band_height : schedule.band_height;
    const uint32_t step = height.divide(index_in_band);
    const uint32_t index_m = band * schedule.band_height.value + index_in_band - step * height.value;
    set_tile(batch, index_m, band % 2 ? schedule.tiles_n - 1 - step : step);
  }

  __device__ void set_tile(uint32_t batch, uint32_t index_m, uint32_t index_n) {
    tile.batch = batch;
    // TMA is slow out of bounds, so an edge tile may shift back. Overlapping tiles store equal values.
    tile.row = min((index_m * CLUSTER_M + get_rank_m()) * TILE_M, schedule.max_tile_row);
    tile.column = min((index_n * CLUSTER_N + get_rank_n()) * TILE_N, schedule.max_tile_column);

    const uint32_t split = tile.batch * schedule.is_batch_split_k * CLUSTER_K + get_rank_k();
    tile.first_k_tile = split * schedule.k_tiles_per_split + min(split, schedule.k_tile_remainder);
    tile.k_tile_count = schedule.k_tiles_per_split + (split < schedule.k_tile_remainder);
  }
};
