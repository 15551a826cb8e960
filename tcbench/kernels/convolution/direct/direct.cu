// A forward convolution with few channels, on tensor cores.
//
// An implicit GEMM loads each pixel once per tap, in K tiles that are mostly empty with few channels. Here a
// block keeps its filters in shared memory, loads the input tile of each output tile once, and reads every
// window directly from that input tile. The next input tile is loaded concurrently.
//
// Filters are the rows of the product and pixels are its columns. In this orientation, a lane's loads from a
// window are already an MMA operand, and its accumulators are adjacent channels of y.
//
// blockIdx.x partitions the output tiles, blockIdx.y the filters, and blockIdx.z the groups.
#include "convolution/direct/filters.cuh"
#include "convolution/direct/input_tile.cuh"

struct SharedStorage {
  Filters filters;
  InputTile input_tiles[2];
};

using Accumulators = float[PIXEL_TILES][FILTER_TILES][4];

__device__ inline uint32_t get_warp_first_pixel() {
  return threadIdx.x / WARP_SIZE * PIXEL_TILES * MMA_PIXELS;
}

__device__ inline void multiply_tile(Accumulators& accumulators, const Filters& filters,
                                     const InputTile& input_tile) {
  // A pass is the smallest range of terms that is a multiple of both a load and a step.
  constexpr int PASS_STEPS = ceil_div(LOAD_WIDTH, LANE_TERMS), PASS_TERMS = PASS_STEPS * LANE_TERMS;
#pragma unroll
  for (int first = 0; first < STEPS; first += PASS_STEPS) {
    uint32_t pixels[PIXEL_TILES][PASS_TERMS / 2];
#pragma unroll
    for (int p = 0; p < PIXEL_TILES; ++p) {
      const uint16_t* window =
          input_tile.get_window(get_warp_first_pixel() + p * MMA_PIXELS + get_quad_in_warp());
#pragma unroll
      for (int i = 0; i < PASS_TERMS; i += LOAD_WIDTH)
        load_terms(&pixels[p][i / 2], window, first * LANE_TERMS + i);
    }
#pragma unroll
    for (int step = 0; step < PASS_STEPS; ++step)
#pragma unroll
      for (int f = 0; f < FILTER_TILES; ++f) {
        const auto weights = filters.get_fragment(first + step, f);
#pragma unroll
        for (int p = 0; p < PIXEL_TILES; ++p)
          mma<INPUT>(accumulators[p][f], weights.elements, pixels[p][2 * step], pixels[p][2 * step + 1]);
      }
  }
}

// A lane holds LANE_FILTERS channels of two of every MMA_PIXELS pixels.
__device__ inline void store_tile(const Accumulators& accumulators, const DirectParams& params,
                                  const OutputTile& tile) {
  const uint32_t filter = get_quad_first_filter(), pixel_stride = params.groups * params.group_filters;
  if (filter >= params.group_filters) return;
  const size_t origin =
      size_t(tile.image * params.output_height + tile.row) * params.output_width + tile.column;
  uint16_t* first = params.y + origin * pixel_stride + blockIdx.z * params.group_filters + filter;
#pragma unroll
  for (int i = 0; i < 2 * PIXEL_TILES; ++i) {
    const uint32_t pixel = get_warp_first_pixel() + i / 2 * MMA_PIXELS + 2 * get_lane_in_quad() + i % 2;
    const uint32_t row = pixel / TILE_WIDTH, column = pixel % TILE_WIDTH;
    Vector<uint32_t, FILTER_TILES> channels;
#pragma unroll
    for (int f = 0; f < FILTER_TILES; ++f) {
      const float pair[] = {accumulators[i / 2][f][i % 2], accumulators[i / 2][f][2 + i % 2]};
      channels.elements[f] = pack_word<INPUT>(pair);
    }
    if (row >= min(TILE_HEIGHT, params.output_height - tile.row) ||
        tile.column + column >= params.output_width)
      continue;
    uint16_t* target = first + (row * params.output_width + column) * pixel_stride;
    if constexpr (STORES_VECTORS) {
      reinterpret_cast<decltype(channels)&>(*target) = channels;
    } else {
#pragma unroll
      for (int c = 0; c < LANE_FILTERS; ++c)
        if (filter + c < params.group_filters) target[c] = channels.elements[c / 2] >> c % 2 * 16;
    }
  }
}

LAUNCH_SHAPE(direct, THREADS, sizeof(SharedStorage))
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    direct(const __grid_constant__ DirectParams params) {
  extern __shared__ SharedStorage shared[];
  allow_dependent_launch();  // hides the launch of repair_groups.cu
  shared->input_tiles[0].start_loading(params, OutputTile(params, blockIdx.x));
  shared->filters.load(params);
  for (uint32_t index = blockIdx.x, buffer = 0; index < params.tile_count; index += gridDim.x, buffer ^= 1) {
    wait_for_copies<0>();
    __syncthreads();  // this buffer is complete, and no warp still reads the other
    if (index + gridDim.x < params.tile_count)
      shared->input_tiles[buffer ^ 1].start_loading(params, OutputTile(params, index + gridDim.x));
    Accumulators accumulators = {};
    multiply_tile(accumulators, shared->filters, shared->input_tiles[buffer]);
    store_tile(accumulators, params, OutputTile(params, index));
  }
}
