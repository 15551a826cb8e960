// Depthwise convolution: one filter per channel. Channels share no values, so tensor cores have no operand to
// reuse, and the kernel uses FMA instructions.
//
// A thread computes two channels of a TILE_HEIGHT x TILE_WIDTH output tile. It first loads all inputs of the
// tile, which keeps many loads in flight, and then reuses each value in every window that contains it.
#include "common/words.cuh"

constexpr int THREADS = 128, TAPS = FILTER_HEIGHT * FILTER_WIDTH;
constexpr int INPUT_ROWS = (TILE_HEIGHT - 1) * STRIDE_H + (FILTER_HEIGHT - 1) * DILATION_H + 1;
constexpr int INPUT_COLUMNS = (TILE_WIDTH - 1) * STRIDE_W + (FILTER_WIDTH - 1) * DILATION_W + 1;

// A word is two elements.
struct DepthwiseParams {
  const uint32_t *x, *filters;
  uint32_t* y;
  uint32_t thread_count, words_per_pixel;
  uint32_t height, width, output_height, output_width, padding_h, padding_w;
};

LAUNCH_SHAPE(depthwise, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS, 1) depthwise(const DepthwiseParams params) {
  const uint32_t index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= params.thread_count) return;
  const uint32_t tiles_h = ceil_div(params.output_height, TILE_HEIGHT),
                 tiles_w = ceil_div(params.output_width, TILE_WIDTH);
  const uint32_t word = index % params.words_per_pixel, tile = index / params.words_per_pixel,
                 image = tile / tiles_w / tiles_h;
  const uint32_t first_row = tile / tiles_w % tiles_h * TILE_HEIGHT,
                 first_column = tile % tiles_w * TILE_WIDTH;
  // Unsigned, so a coordinate in the leading padding wraps around and fails the upper bound check.
  const uint32_t top = first_row * STRIDE_H - params.padding_h;
  const uint32_t left = first_column * STRIDE_W - params.padding_w;

  uint32_t values[INPUT_ROWS][INPUT_COLUMNS] = {};
  const uint32_t input_offset =
      ((image * params.height + top) * params.width + left) * params.words_per_pixel + word;
#pragma unroll
  for (int r = 0; r < INPUT_ROWS; ++r)
#pragma unroll
    for (int c = 0; c < INPUT_COLUMNS; ++c)
      if (top + r < params.height && left + c < params.width)
        values[r][c] = __ldg(params.x + (input_offset + (r * params.width + c) * params.words_per_pixel));
  float weights[2 * TAPS];  // by channel, then tap
#pragma unroll
  for (int i = 0; i < 2 * TAPS; ++i)
    weights[i] = unpack_element<INPUT>(__ldg(params.filters + word * TAPS + i / 2), i % 2);

  // Row by row, so each value is widened once, and an output row is stored when it is complete.
  const uint32_t output_offset =
      ((image * params.output_height + first_row) * params.output_width + first_column) *
      params.words_per_pixel;
  float accumulators[TILE_HEIGHT][TILE_WIDTH][2] = {};
#pragma unroll
  for (int row = 0; row < INPUT_ROWS; ++row) {
    float widened[INPUT_COLUMNS][2];
#pragma unroll
    for (int i = 0; i < 2 * INPUT_COLUMNS; ++i)
      widened[i / 2][i % 2] = unpack_element<INPUT>(values[row][i / 2], i % 2);
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
      const int row_offset = row - tap / FILTER_WIDTH * DILATION_H, r = row_offset / STRIDE_H;
      if (row_offset < 0 || row_offset % STRIDE_H || r >= TILE_HEIGHT) continue;
#pragma unroll
      for (int c = 0; c < TILE_WIDTH; ++c) {
        for (int channel = 0; channel < 2; ++channel)
          accumulators[r][c][channel] += weights[channel * TAPS + (FLIPPED ? TAPS - 1 - tap : tap)] *
                                         widened[c * STRIDE_W + tap % FILTER_WIDTH * DILATION_W][channel];
        if (tap == TAPS - 1 && first_row + r < params.output_height && first_column + c < params.output_width)
          params.y[output_offset + (r * params.output_width + c) * params.words_per_pixel + word] =
              pack_word<INPUT>(accumulators[r][c]);
      }
    }
  }
}
