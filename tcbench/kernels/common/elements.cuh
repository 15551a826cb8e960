// The element types and the conversions between them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "common/launch.cuh"

// Rounds to nearest. The narrow floating-point types convert through float.
template <class To, class From>
__device__ inline To convert(From value) {
  if constexpr (is_same<To, From>) return value;
  else if constexpr (sizeof(To) < 4 || sizeof(From) < 4) return To(float(value));
  else return To(value);
}

// Rounds `values` to T and packs them into a 32-bit word, with the first in the low bits.
template <class T>
__device__ inline uint32_t pack_word(const float* values) {
  const auto get_bits = [](const auto& word) { return reinterpret_cast<const uint32_t&>(word); };
  if constexpr (is_same<T, __half>) return get_bits(__floats2half2_rn(values[0], values[1]));
  else if constexpr (is_same<T, __nv_bfloat16>) return get_bits(__floats2bfloat162_rn(values[0], values[1]));
  else return get_bits(values[0]);
}

// N elements that are loaded or stored by one instruction.
template <class T, int N>
struct alignas(sizeof(T) * N) Vector {
  T elements[N];
};
