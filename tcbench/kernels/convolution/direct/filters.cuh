// A block's filters in shared memory, stored in MMA fragment order.
#pragma once

#include "convolution/direct/config.cuh"

// A quad's filters are consecutive, so each lane computes consecutive channels of y.
__device__ inline uint32_t get_quad_first_filter() {
  return blockIdx.y * BLOCK_FILTERS + get_quad_in_warp() * LANE_FILTERS;
}

class Filters {
  static constexpr int TAPS = FILTER_HEIGHT * FILTER_WIDTH;
  Vector<uint32_t, 4> fragments[STEPS][FILTER_TILES][WARP_SIZE];

  // Loads one T of weights, starting at this lane's term `index`.
  template <class T>
  __device__ static T load_weights(const uint16_t* filter, uint32_t index) {
    const Term term(index);
    const uint32_t tap = term.row * FILTER_WIDTH + term.column / PIXEL_PITCH;
    const uint32_t offset = (FLIPPED ? TAPS - 1 - tap : tap) * CHANNELS + term.column % PIXEL_PITCH;
    return term.is_valid() ? __ldg(reinterpret_cast<const T*>(filter + offset)) : T{};
  }

  __device__ static uint2 load_step_weights(const uint16_t* filter, uint32_t step) {
    const auto load_word = [&](uint32_t index) -> uint32_t {
      if constexpr (CHANNELS % 2 == 0) return load_weights<uint32_t>(filter, index);
      else
        return load_weights<uint16_t>(filter, index) | uint32_t(load_weights<uint16_t>(filter, index + 1))
                                                           << 16;
    };
    if constexpr (CHANNELS % LANE_TERMS == 0 && LOAD_WIDTH >= LANE_TERMS)
      return load_weights<uint2>(filter, step * LANE_TERMS);
    else return {load_word(step * LANE_TERMS), load_word(step * LANE_TERMS + 2)};
  }

 public:
  // Each warp loads one filter tile. It loads steps in batches, so it waits for memory once per batch.
  __device__ void load(const DirectParams& params) {
    static_assert(WARPS % FILTER_TILES == 0, "WARPS must be a multiple of FILTER_TILES");
    constexpr int WARPS_PER_TILE = WARPS / FILTER_TILES, WARP_STEPS = ceil_div(STEPS, WARPS_PER_TILE);
    constexpr int BATCH = ceil_div(WARP_STEPS, ceil_div(WARP_STEPS, CHANNELS % 2 ? 5 : 10));
    const uint32_t warp = threadIdx.x / WARP_SIZE, tile = warp % FILTER_TILES;
    const auto get_filter_address = [&](uint32_t half) {  // clamps to the last filter
      const uint32_t filter = min(get_quad_first_filter() + 2 * tile + half, params.group_filters - 1);
      return params.filters + size_t(blockIdx.z * params.group_filters + filter) * TAPS * CHANNELS;
    };
#pragma unroll 1
    for (uint32_t first = warp / FILTER_TILES; first < STEPS; first += BATCH * WARPS_PER_TILE) {
      uint2 upper[BATCH], lower[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        upper[i] = load_step_weights(get_filter_address(0), first + i * WARPS_PER_TILE);
        lower[i] = load_step_weights(get_filter_address(1), first + i * WARPS_PER_TILE);
      }
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        if (const uint32_t step = first + i * WARPS_PER_TILE; step < STEPS)
          fragments[step][tile][threadIdx.x % WARP_SIZE] = {upper[i].x, lower[i].x, upper[i].y, lower[i].y};
    }
  }

  __device__ Vector<uint32_t, 4> get_fragment(int step, int tile) const {
    return fragments[step][tile][threadIdx.x % WARP_SIZE];
  }
};
