// The sm_80 PTX of mma_sync.cu and tiny_batch.cu: scalar shared-memory loads, and mma.sync for every type.
#pragma once

#include "common/async_copy.cuh"
#include "common/mma.cuh"
#include "common/shared_matrices.cuh"
#include "gemm/arguments.cuh"

__device__ inline void load_shared(uint32_t& value, uint32_t address) {
  asm volatile("ld.shared.u32 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
}

__device__ inline void load_shared(double& value, uint32_t address) {
  asm volatile("ld.shared.f64 %0, [%1];" : "=d"(value) : "r"(address) : "memory");
}

// Tensor cores would truncate an FP32 input, which biases every product towards zero.
template <class Word>
__device__ inline void round_if_tf32(Word& word) {
  if constexpr (is_same<Input, float>)
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
}

// For every input type, one instruction covers 32 bytes of K and distributes them identically over the lanes
// (PTX manual, "Matrix Fragments for mma.m16n8k16", and the sections for k8 and k32). FP64 has the layout of
// TF32, in 64-bit registers.
constexpr bool IS_FP64 = is_same<Input, double>;
constexpr int MMA_M = 16, MMA_N = 8, MMA_K = IS_FP64 ? 8 : 32 / sizeof(Input);
using Register = Conditional<IS_FP64, double, uint32_t>;

// Lane i holds columns 2 * (i % 4) and the next, of row i / 4 and then of row i / 4 + 8.
using AccumulatorPair = Vector<Accumulator, 2>;
using MmaAccumulators = AccumulatorPair[2];

#define MMA(shape_and_types, constraint, d0, d1, d2, d3)                          \
  asm volatile("mma.sync.aligned." shape_and_types                                \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : constraint(d0), constraint(d1), constraint(d2), constraint(d3)   \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// accumulators += a * b, where `a` has four registers and `b` has two.
__device__ inline void mma(Vector<double, 2> (&accumulators)[2], const double* a, const double* b) {
#if __CUDA_ARCH__ >= 900
  auto &upper = accumulators[0].elements, &lower = accumulators[1].elements;
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
               : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    auto& row = accumulators[i % 2].elements;
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(row[0]), "+d"(row[1])
                 : "d"(a[i]), "d"(b[i / 2]));
  }
#endif
}

template <class Element>
__device__ inline void mma(Vector<Element, 2> (&accumulators)[2], const uint32_t* a, const uint32_t* b) {
  auto &upper = accumulators[0].elements, &lower = accumulators[1].elements;
  if constexpr (is_same<Element, __half>) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16"
                 " {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
                 : "+r"(reinterpret_cast<uint32_t&>(upper)), "+r"(reinterpret_cast<uint32_t&>(lower))
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  } else if constexpr (is_same<Element, int32_t>) {
    MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r", upper[0], upper[1], lower[0], lower[1]);
  } else if constexpr (sizeof(Input) == 2) {
    mma<Input>(reinterpret_cast<float(&)[4]>(accumulators), {a[0], a[1], a[2], a[3]}, b[0], b[1]);
  } else if constexpr (is_same<Input, float>) {
    MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f", upper[0], upper[1], lower[0], lower[1]);
  } else {
    // The fp8 instruction may accumulate with less than FP32 precision, so its result is added separately.
    float product[4] = {};
    MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f", product[0], product[1], product[2], product[3]);
    upper[0] += product[0], upper[1] += product[1], lower[0] += product[2], lower[1] += product[3];
  }
}

#undef MMA
