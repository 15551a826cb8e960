// The input region that an output tile's windows cover, in shared memory, with zeros for the padding.
#pragma once

#include "common/async_copy.cuh"
#include "convolution/direct/config.cuh"

// TILE_HEIGHT x TILE_WIDTH output pixels.
struct OutputTile {
  uint32_t image, row, column;

  __device__ OutputTile(const DirectParams& params, uint32_t index)
      : image(index / params.tiles_w / params.tiles_h),
        row(index / params.tiles_w % params.tiles_h * TILE_HEIGHT),
        column(index % params.tiles_w * TILE_WIDTH) {}
};

class InputTile {
  static constexpr int HEIGHT = (TILE_HEIGHT - 1) * STRIDE_H + FILTER_HEIGHT;
  static constexpr int WIDTH = (TILE_WIDTH - 1) * STRIDE_W + FILTER_WIDTH;
  static_assert((WIDTH - FILTER_WIDTH) * PIXEL_PITCH + WINDOW_ROW_LOADS * QUAD_SIZE * LOAD_WIDTH <= ROW_PITCH,
                "a load exceeds ROW_PITCH");

  // Rows are copied in the largest chunks that CHANNELS allows. A thread copies one column of chunks.
  static constexpr int CHUNK = CHANNELS % 8 ? CHANNELS & -CHANNELS : 8;
  static_assert(ROW_PITCH % CHUNK == 0, "chunks must be aligned");
  static constexpr int CHUNKS = WIDTH * CHANNELS / CHUNK, PASSES = ceil_div(CHUNKS, THREADS);
  static constexpr int PASS_CHUNKS = ceil_div(CHUNKS, PASSES), PARALLEL_ROWS = THREADS / PASS_CHUNKS;

  alignas(16) uint16_t elements[HEIGHT * ROW_PITCH];

  __device__ static void copy_chunk(uint16_t* target, const uint16_t* source, bool is_inside) {
    if constexpr (CHUNK == 1) *target = is_inside ? __ldg(source) : 0;  // too short to copy asynchronously
    else if (is_inside) copy_async<2 * CHUNK>(get_shared_address(target), source, 2 * CHUNK);
    else reinterpret_cast<Vector<uint32_t, ceil_div(CHUNK, 2)>&>(*target) = {};
  }

 public:
  // The tile is complete after `wait_for_copies` and a barrier.
  __device__ void start_loading(const DirectParams& params, const OutputTile& tile) {
    const uint32_t first_row = threadIdx.x / PASS_CHUNKS, pixel_stride = params.groups * CHANNELS;
    const uint32_t row_stride = params.width * pixel_stride;
    const uint16_t* image =
        params.x + size_t(tile.image) * params.height * row_stride + blockIdx.z * CHANNELS;
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const uint32_t element = (pass * PASS_CHUNKS + threadIdx.x % PASS_CHUNKS) * CHUNK;
      const uint32_t pixel = element / CHANNELS, channel = element % CHANNELS;
      if (first_row >= PARALLEL_ROWS || pixel >= WIDTH) continue;
      // Unsigned, so a coordinate in the leading padding wraps around and fails the upper bound check.
      const uint32_t x = tile.column * STRIDE_W - params.padding_w + pixel;
      const uint32_t top = tile.row * STRIDE_H - params.padding_h + first_row;
      const uint32_t row_limit = x < params.width ? params.height : 0;
      const uint16_t* source = image + (int64_t(int(top)) * params.width + x) * pixel_stride + channel;
      uint16_t* target = &elements[first_row * ROW_PITCH + pixel * PIXEL_PITCH + channel];
#pragma unroll
      for (uint32_t row = 0; row < HEIGHT; row += PARALLEL_ROWS)
        if (row + PARALLEL_ROWS <= HEIGHT || first_row + row < HEIGHT)
          copy_chunk(target + row * ROW_PITCH, source + size_t(row) * row_stride, top + row < row_limit);
    }
    commit_copies();
  }

  // Returns this lane's first address in the window of `pixel`, which is clamped to the tile's last pixel.
  __device__ const uint16_t* get_window(uint32_t pixel) const {
    pixel = min(pixel, TILE_PIXELS - 1);
    const uint32_t row = pixel / TILE_WIDTH * STRIDE_H, column = pixel % TILE_WIDTH * STRIDE_W;
    uint32_t address =
        get_shared_address(&elements[row * ROW_PITCH + column * PIXEL_PITCH + get_lane_in_quad() * LOAD_WIDTH]);
    asm("" : "+r"(address));  // otherwise the compiler allocates a register for each term's offset
    return static_cast<const uint16_t*>(__cvta_shared_to_generic(address));
  }
};

// Loads this lane's LOAD_WIDTH terms of a window, starting at term `index`, two per word.
__device__ inline void load_terms(uint32_t* words, const uint16_t* window, int index) {
  using Load = Vector<uint32_t, LOAD_WIDTH / 2>;
  const Term first(index);
  Load loaded = {};
  if (first.row < FILTER_HEIGHT)
    loaded = reinterpret_cast<const Load&>(window[first.row * ROW_PITCH + first.load_column]);
  // An invalid term has a zero weight, but it may contain an adjacent pixel's Inf or NaN.
#pragma unroll
  for (int i = 0; i < LOAD_WIDTH; i += 2)
    words[i / 2] = loaded.elements[i / 2] &
                   (0xffffu * Term(index + i).is_valid() | 0xffff0000u * Term(index + i + 1).is_valid());
}
