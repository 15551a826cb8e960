// The 16-byte vector that a lane loads, and its sum with or without tensor cores.
#pragma once

#include "common/words.cuh"
#include "reductions/instructions.cuh"
#include "reductions/params.cuh"

constexpr int VECTOR_SIZE = 16 / sizeof(Input);

// Allows 64 registers per thread. With eight vectors per thread, half of an SM's registers hold data.
constexpr int MIN_BLOCKS = THREADS < 64 ? 16 : 1024 / THREADS;

// Tensor cores add by multiplying with ones. These words pack two elements each.
constexpr uint32_t ONE_AND_ZERO = is_same<Input, __half> ? 0x3c00 : 0x3f80;
constexpr uint32_t TWO_ONES = ONE_AND_ZERO * 0x10001;

// A read-only load goes through L1, but the compiler may move it past a store or a wait. FP32 inputs are the
// partial sums of a kernel that may still be running when this one starts, so they are never read-only.
template <bool READ_ONLY = true, class T>
__device__ inline T load_input(const T* address) {
  if constexpr (READ_ONLY && !is_same<Input, float>) return __ldg(address);
  else return __ldcg(address);
}

struct PackedVector {
  uint32_t words[4];

  template <bool READ_ONLY = true>
  __device__ static PackedVector load(const Input* address) {
    return from_uint4(load_input<READ_ONLY>(reinterpret_cast<const uint4*>(address)));
  }

  __device__ static PackedVector from_uint4(uint4 vector) {
    return {{vector.x, vector.y, vector.z, vector.w}};
  }

  __device__ float operator[](int i) const {
    if constexpr (is_same<Input, float>) return __uint_as_float(words[i]);
    else return unpack_element<Input>(words[i / 2], i % 2);
  }
};

// To save registers, the compiler would issue each load just before its use, which serializes the loads.
__device__ inline void keep_loads_batched() { __syncwarp(); }

// Returns the offset of `address` from the previous 16-byte boundary, in elements.
__device__ inline int get_misalignment(const Input* address) {
  return reinterpret_cast<uint64_t>(address) % 16 / sizeof(Input);
}

// Returns the FP32 sum of all vectors of this lane's group of GROUP_LANES lanes.
template <bool ON_TENSOR_CORES, int GROUP_LANES, int N>
__device__ inline float sum_vectors(const PackedVector (&vectors)[N]) {
  if constexpr (ON_TENSOR_CORES) {
    // A quad's vectors are two rows of X. Column 2t of the weights has ones at the lanes of lane t's group.
    const int source_lane = get_lane_index() % QUAD_SIZE, target_lane = get_lane_index() / (2 * QUAD_SIZE);
    const uint32_t weights =
        GROUP_LANES >= QUAD_SIZE || source_lane / GROUP_LANES == target_lane / GROUP_LANES ? TWO_ONES : 0;
    float sums[4] = {};
#pragma unroll
    for (int v = 0; v < N; ++v) mma<Input>(sums, vectors[v].words, weights, weights);
    const float sum = sums[0] + sums[2];
    // Inf times a zero weight is NaN in another group's sum, so non-finite sums fall back to FP32 additions.
    if (GROUP_LANES >= QUAD_SIZE || __all_sync(ALL_LANES, isfinite(sum)))
      return sum_lanes<QUAD_SIZE, GROUP_LANES>(sum);
  }
  float sum = 0;
#pragma unroll
  for (int v = 0; v < N; ++v) {
    float vector_sum = vectors[v][0];
#pragma unroll
    for (int i = 1; i < VECTOR_SIZE; ++i) vector_sum += vectors[v][i];
    sum += vector_sum;
  }
  return sum_lanes<1, GROUP_LANES>(sum);
}
