// PTX wrappers for the sums and scans.
#pragma once

#include "common/mma.cuh"

// Transposes an 8×8 matrix of 16-bit elements, which converts a word of operand A to a word of operand B.
__device__ inline uint32_t movmatrix_trans(uint32_t word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

// The compiler sometimes splits the equivalent C++ store into four.
__device__ inline void store_vector(void* address, const uint32_t (&words)[4]) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(words[0]), "r"(words[1]),
               "r"(words[2]), "r"(words[3])
               : "memory");
}

// For words that blocks exchange. The value is also the ready flag, so no fence is needed.
__device__ inline uint32_t load_relaxed(const uint32_t* address) {
  uint32_t word;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(address) : "memory");
  return word;
}
__device__ inline void store_relaxed(uint32_t* address, uint32_t word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(address), "r"(word) : "memory");
}
