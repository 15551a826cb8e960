// ldmatrix and stmatrix: move matrices of 8 rows of 16 bytes between shared memory and a warp's registers.
#pragma once

#include "common/launch.cuh"

// Loads four matrices. Lane i passes the `address` of row i % 8 of matrix i / 8, and receives word i % 4 of
// row i / 4 of each. TRANSPOSE first transposes each matrix as 8 x 8 16-bit elements.
template <bool TRANSPOSE>
__device__ inline void load_matrices(uint32_t (&words)[4], uint32_t address) {
#define LDMATRIX(modifier)                                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])               \
               : "r"(address)                                                                 \
               : "memory")
  if constexpr (TRANSPOSE) LDMATRIX(".trans");
  else LDMATRIX("");
#undef LDMATRIX
}

// Loads one matrix, whose row addresses the first eight lanes pass.
template <bool TRANSPOSE>
__device__ inline uint32_t load_matrix(uint32_t address) {
  uint32_t word;
#define LDMATRIX(modifier)                                                        \
  asm volatile("ldmatrix.sync.aligned.m8n8.x1" modifier ".shared.b16 {%0}, [%1];" \
               : "=r"(word)                                                       \
               : "r"(address)                                                     \
               : "memory")
  if constexpr (TRANSPOSE) LDMATRIX(".trans");
  else LDMATRIX("");
#undef LDMATRIX
  return word;
}

// The inverse of `load_matrices`. Requires sm_90.
template <bool TRANSPOSE>
__device__ inline void store_matrices(const uint32_t (&words)[4], uint32_t address) {
#define STMATRIX(modifier)                                                \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" modifier                   \
               ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),      \
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) \
               : "memory")
  if constexpr (TRANSPOSE) STMATRIX(".trans");
  else STMATRIX("");
#undef STMATRIX
}
