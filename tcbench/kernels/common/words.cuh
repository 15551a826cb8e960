// Unpacks one of two 16-bit elements that share a 32-bit register.
#pragma once

#include "common/elements.cuh"

template <class T>
__device__ inline float unpack_element(uint32_t word, int index) {
  if constexpr (is_same<T, __half>) return __half2float(__ushort_as_half(word >> 16 * index));
  else return __uint_as_float(index ? word & 0xffff0000 : word << 16);
}
