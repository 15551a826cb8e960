// im2col: writes a convolution's implicit matrix to memory for a plain GEMM. Each output pixel has one row,
// which holds one group's CHANNELS for each filter tap. blockIdx.y is the group.
//
// With few channels this moves less data than the implicit GEMM, which loads 64 channels for every tap.
// A thread writes the same vector of THREAD_PIXELS consecutive rows, so it computes its taps only once.
#include "common/elements.cuh"

constexpr int TAPS = FILTER_HEIGHT * FILTER_WIDTH;

// Unsigned, so a coordinate in the leading padding wraps around and fails the upper bound check.
struct Position {
  uint32_t x, y;
};

// Pairs are (width, height).
struct WindowGeometry {
  uint32_t output_width, output_height, width, height, pixel_stride;
  int stride[2];
  // `first_tap` is relative to output position * stride. `tap_step` is negative for a flipped filter.
  int first_tap[2], tap_step[2];

  // Relative to the first tap.
  __device__ Position get_tap_position(int tap) const {
    return {uint32_t(tap % FILTER_WIDTH * tap_step[0]), uint32_t(tap / FILTER_WIDTH * tap_step[1])};
  }

  // Converts a position to an offset in elements.
  __device__ int64_t get_offset(Position tap) const {
    return (int64_t(int(tap.y)) * width + int(tap.x)) * pixel_stride;
  }
};

constexpr int THREADS = 256, VECTOR_LENGTH = 8;
constexpr int ROW_VECTORS = ROW_STRIDE / VECTOR_LENGTH;
static_assert(ROW_STRIDE % VECTOR_LENGTH == 0 && ROW_STRIDE >= TAPS * CHANNELS,
              "rows must be padded to a multiple of VECTOR_LENGTH");

// Iterates over the windows of consecutive output pixels.
class WindowIterator {
  const WindowGeometry& geometry;
  uint32_t column, row, image;

  __device__ Position get_origin() const {
    return {column * geometry.stride[0] + geometry.first_tap[0],
            row * geometry.stride[1] + geometry.first_tap[1]};
  }

 public:
  __device__ WindowIterator(const WindowGeometry& geometry, uint32_t pixel)
      : geometry(geometry),
        column(pixel % geometry.output_width),
        row(pixel / geometry.output_width % geometry.output_height),
        image(pixel / geometry.output_width / geometry.output_height) {}

  __device__ void advance() {
    if (++column < geometry.output_width) return;
    column = 0;
    if (++row == geometry.output_height) row = 0, ++image;
  }

  // The offset of the first tap in x, in elements. It may be out of bounds.
  __device__ int64_t get_origin_offset() const {
    return int64_t(image * geometry.height * geometry.width) * geometry.pixel_stride +
           geometry.get_offset(get_origin());
  }

  __device__ bool is_inside_image(Position tap) const {
    return get_origin().x + tap.x < geometry.width && get_origin().y + tap.y < geometry.height;
  }
};

struct UnfoldParams {
  const uint16_t* x;
  Vector<uint16_t, VECTOR_LENGTH>* rows;
  uint32_t first_pixel, pixel_count;
  WindowGeometry geometry;
};

LAUNCH_SHAPE(unfold, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS) unfold(const __grid_constant__ UnfoldParams params) {
  const uint32_t index = blockIdx.x * THREADS + threadIdx.x;
  const uint32_t first_row = index / ROW_VECTORS * THREAD_PIXELS, vector_in_row = index % ROW_VECTORS;
  Position taps[VECTOR_LENGTH];
  const uint16_t* sources[VECTOR_LENGTH];
#pragma unroll
  for (int i = 0; i < VECTOR_LENGTH; ++i) {
    // Nothing reads a row's padding, so it repeats the last element.
    const int column = min(vector_in_row * VECTOR_LENGTH + i, uint32_t(TAPS * CHANNELS - 1));
    taps[i] = params.geometry.get_tap_position(column / CHANNELS);
    sources[i] = params.x + params.geometry.get_offset(taps[i]) + blockIdx.y * CHANNELS + column % CHANNELS;
  }

  WindowIterator window(params.geometry, params.first_pixel + first_row);
  auto* target =
      params.rows + (uint64_t(blockIdx.y) * params.pixel_count + first_row) * ROW_VECTORS + vector_in_row;
#pragma unroll 2
  for (int row = 0; row < THREAD_PIXELS && first_row + row < params.pixel_count; ++row, window.advance()) {
    const int64_t offset = window.get_origin_offset();
    Vector<uint16_t, VECTOR_LENGTH> vector;
#pragma unroll
    for (int i = 0; i < VECTOR_LENGTH; ++i)
      vector.elements[i] = window.is_inside_image(taps[i]) ? __ldg(sources[i] + offset) : 0;
    target[row * ROW_VECTORS] = vector;
  }
}
