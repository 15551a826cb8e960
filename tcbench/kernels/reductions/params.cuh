// The parameters and warp-level helpers of all sum and scan kernels. INPUT is the element type.
#pragma once

#include "common/elements.cuh"

using Input = INPUT;

// `element_count` values in segments of `segment_length`; the last segment may be shorter.
// Each kernel names its instantiation SegmentParams, which is checked against reductions/layout.py.
template <class Output>
struct BasicSegmentParams {
  const Input* x;
  Output* out;
  void* workspace;
  int64_t element_count;
  int64_t segment_length;
  int span;         // elements per thread group, warp or block
  int split_count;  // blocks per segment
};

__device__ inline int get_lane_index() { return threadIdx.x % WARP_SIZE; }
__device__ inline int get_warp_index() { return threadIdx.x / WARP_SIZE; }

// Clamps a 64-bit distance to [0, max_distance].
__device__ inline int clamp_distance(int64_t distance, int max_distance) {
  return distance < 0 ? 0 : distance < max_distance ? int(distance) : max_distance;
}

// Given the sums of groups of FROM adjacent lanes, returns the sum of this lane's group of TO lanes.
template <int FROM = 1, int TO = WARP_SIZE>
__device__ inline float sum_lanes(float value) {
#pragma unroll
  for (int distance = FROM; distance < TO; distance *= 2)
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}
