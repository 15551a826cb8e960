// Presents a forward convolution on NHWC tensors as an implicit GEMM, whose matrices are never materialized:
//   Pixels    has a row for each output pixel, which holds the input elements in its filter window;
//   Filters   has a row for each output channel.
// K iterates over the filter's taps, and within a tap over the channels, rounded up to a multiple of TILE_K.
// The batch is the groups. Both have the load interface of a TensorMap, so the rest of the GEMM is unchanged.
#pragma once

#include "gemm/hopper/config.cuh"

struct WindowedOperand {
  const TensorMap& map;
  const Window& window;

  __device__ int get_tap(int k) const { return window.k_tiles_per_tap.divide(uint32_t(k) / TILE_K); }
  __device__ int get_channel(int k) const {
    return window.k_tiles_per_tap.modulo(uint32_t(k) / TILE_K) * TILE_K;
  }
};

struct Pixels : WindowedOperand {
  __device__ void load(uint32_t target, const Barrier& arrived, int k, int pixel, int group) const {
    map.load_pixels(target, arrived, get_first_address(k, pixel, group));
  }

  __device__ void multicast(uint32_t target, const Barrier& arrived, int k, int pixel, int group,
                            uint16_t block_mask) const {
    map.multicast_pixels(target, arrived, get_first_address(k, pixel, group), block_mask);
  }

 private:
  __device__ PixelAddress get_first_address(int k, int pixel, int group) const {
    const int output_row = window.output_width.divide(pixel);
    PixelAddress address;
    address.channel = get_channel(k) + group * window.group_channels;
    address.x = int(window.output_width.modulo(pixel)) * window.stride[0] - window.padding[0];
    address.y = int(window.output_height.modulo(output_row)) * window.stride[1] - window.padding[1];
    address.image = window.output_height.divide(output_row) + group * window.group_images;
    address.tap_x = window.filter_width.modulo(get_tap(k)) * window.dilation[0];
    address.tap_y = window.filter_width.divide(get_tap(k)) * window.dilation[1];
    return address;
  }
};

// The map's axes are a group's channels, all groups' filters, and the taps.
struct Filters : WindowedOperand {
  __device__ void load(uint32_t target, const Barrier& arrived, int k, int filter, int group) const {
    map.load(target, arrived, get_channel(k), filter + group * window.group_filters, get_stored_tap(k));
  }

  __device__ void multicast(uint32_t target, const Barrier& arrived, int k, int filter, int group,
                            uint16_t block_mask) const {
    map.multicast(target, arrived, get_channel(k), filter + group * window.group_filters, get_stored_tap(k),
                  block_mask);
  }

 private:
  __device__ int get_stored_tap(int k) const { return window.first_tap + get_tap(k) * window.tap_step; }
};

// Returns the object that loads operand 'a' or 'b'.
template <char OPERAND>
__device__ inline decltype(auto) get_source(const Params& params) {
  const TensorMap& map = OPERAND == 'a' ? params.a : params.b;
#ifdef PIXELS
  return Conditional<OPERAND == PIXELS, Pixels, Filters>{{map, params.window}};
#else
  return map;
#endif
}
