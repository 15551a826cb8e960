// Loads 16 bytes from an unaligned address by extracting them from two aligned vectors. When adjacent lanes
// read adjacent bytes, one lane's second vector is the next lane's first, so memory is read once.
#pragma once

#include "common/launch.cuh"

struct UnalignedVector {
  uint4 low, high;
  int shift;

  // `count_before` and `count_after` are the numbers of readable elements before `source` and from it on.
  // Near those bounds, elements are loaded individually, and out-of-bounds elements are zero.
  template <class T>
  __device__ void load(const T* source, int64_t count_before, int64_t count_after) {
    constexpr int VECTOR_LENGTH = sizeof(uint4) / sizeof(T);
    if (count_before >= VECTOR_LENGTH && count_after >= 2 * VECTOR_LENGTH) {
      shift = uint64_t(source) % sizeof(uint4);
      const uint4* aligned = reinterpret_cast<const uint4*>(uint64_t(source) - shift);
      low = __ldg(aligned), high = __ldg(aligned + 1);
    } else {
      shift = 0, low = high = {};
#pragma unroll
      for (int i = 0; i < VECTOR_LENGTH; ++i)
        if (i < count_after) reinterpret_cast<T*>(&low)[i] = source[i];
    }
  }

  __device__ uint4 get_value() const {
    uint32_t words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    if (shift & 8)
      for (int i = 0; i < 6; ++i) words[i] = words[i + 2];
    if (shift & 4)
      for (int i = 0; i < 5; ++i) words[i] = words[i + 1];
    for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], shift % 4 * 8);
    return {words[0], words[1], words[2], words[3]};
  }
};
