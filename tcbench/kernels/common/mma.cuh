// The mma.sync instruction of sm_80 for 16-bit elements with FP32 accumulators.
#pragma once

#include "common/elements.cuh"

constexpr int QUAD_SIZE = 4;

// accumulators += a · b, for a of 16×16 and b of 16×8 (PTX manual, "Matrix Fragments for mma.m16n8k16").
// Four adjacent lanes form a quad. Lane t of quad g holds two elements in each word:
//   a[0], a[1]: columns 2t and 2t + 1 of rows g and g + 8      a[2], a[3]: the same at column + 8
//   b0: rows 2t and 2t + 1 of column g                         b1: the same at row + 8
//   accumulators: columns 2t and 2t + 1 of row g, then of row g + 8
template <class T>
__device__ inline void mma(float (&accumulators)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MMA(type)                                                                 \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32"      \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(accumulators[0]), "+f"(accumulators[1]),                    \
                 "+f"(accumulators[2]), "+f"(accumulators[3])                     \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (is_same<T, __half>) MMA("f16");
  else MMA("bf16");
#undef MMA
}
