// The tile shapes of direct.cu, and its summation order within a window. tcbench/convolution/direct.py sets
// the layer's sizes (CHANNELS is per group) and these macros:
//   TILE_HEIGHT, TILE_WIDTH  the output pixels that a block computes per iteration
//   FILTER_TILES             filters per block, in units of MMA_FILTERS
//   WARPS, PIXEL_TILES       warps per block; pixels per warp, in units of MMA_PIXELS
//   PIXEL_PITCH, ROW_PITCH   elements between adjacent pixels and rows of x in shared memory
//   LOAD_WIDTH               window elements per load of a lane: 2, 4 or 8
//   STORES_VECTORS           whether a lane's channels of y are a complete, aligned vector
//   RESIDENT_BLOCKS          blocks per SM
#pragma once

#include "common/mma.cuh"

constexpr int THREADS = WARPS * WARP_SIZE;
constexpr int MMA_FILTERS = 16, MMA_PIXELS = 8, MMA_TERMS = 16;
constexpr int LANE_TERMS = MMA_TERMS / QUAD_SIZE;

constexpr int BLOCK_FILTERS = FILTER_TILES * MMA_FILTERS, LANE_FILTERS = 2 * FILTER_TILES;
constexpr int TILE_PIXELS = TILE_HEIGHT * TILE_WIDTH;
static_assert(TILE_PIXELS <= WARPS * PIXEL_TILES * MMA_PIXELS, "the warps must cover the tile");

struct DirectParams {
  const uint16_t *x, *filters;
  uint16_t* y;
  uint32_t height, width, output_height, output_width, padding_h, padding_w;
  uint32_t groups, group_filters;
  uint32_t tiles_h, tiles_w, tile_count;
};

__device__ inline uint32_t get_lane_in_quad() { return threadIdx.x % QUAD_SIZE; }
__device__ inline uint32_t get_quad_in_warp() { return threadIdx.x % WARP_SIZE / QUAD_SIZE; }

// A window row is contiguous in shared memory. A quad loads QUAD_SIZE * LOAD_WIDTH of its elements at a time.
static_assert(STRIDE_W * PIXEL_PITCH % LOAD_WIDTH == 0 && ROW_PITCH % LOAD_WIDTH == 0,
              "loads must be aligned");
constexpr int WINDOW_ROW_LENGTH = FILTER_WIDTH * PIXEL_PITCH;
constexpr int WINDOW_ROW_LOADS = ceil_div(WINDOW_ROW_LENGTH, QUAD_SIZE* LOAD_WIDTH);
constexpr int STEPS = ceil_div(FILTER_HEIGHT * WINDOW_ROW_LOADS * LOAD_WIDTH, LANE_TERMS);  // MMAs per window

// The position in the window of a lane's term `index`. Any summation order is valid, provided that pixels and
// filters use the same order.
struct Term {
  uint32_t row, load_column, column;  // in elements: the start of the quad's load, and the term

  __device__ explicit Term(uint32_t index)
      : row(index / LOAD_WIDTH / WINDOW_ROW_LOADS),
        load_column(index / LOAD_WIDTH % WINDOW_ROW_LOADS * QUAD_SIZE * LOAD_WIDTH),
        column(load_column + get_lane_in_quad() * LOAD_WIDTH + index % LOAD_WIDTH) {}

  // Invalid terms are the padding of a pixel, of a row's last load, or of the last step.
  __device__ bool is_valid() const {
    // The first condition is a compile-time constant, and eliminates the second for most loads.
    const bool is_in_row =
        load_column + QUAD_SIZE * LOAD_WIDTH <= WINDOW_ROW_LENGTH || column < WINDOW_ROW_LENGTH;
    return row < FILTER_HEIGHT && is_in_row && (PIXEL_PITCH == CHANNELS || column % PIXEL_PITCH < CHANNELS);
  }
};
