// Measures peak throughput: a warp-level INSTRUCTION alone, in independent chains, on random operands.
// Each warp runs `rounds` * CHAINS instructions.
#include <cute/arch/mma_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>
#include <cute/arch/mma_sm89.hpp>
#if __CUDA_ARCH__ >= 900  // slow to compile
#include <cute/arch/mma_sm90.hpp>
#endif
#include <cute/arch/util.hpp>

#include "common/launch.cuh"

using namespace cute;

// The ordinary multiply-add, in the form of CuTe's instructions.
template <class T>
struct Fma {
  using ARegisters = T[1];
  using BRegisters = T[1];
  using CRegisters = T[1];
  __device__ static void fma(T& d, const T& a, const T& b, const T& c) { d = ::fma(a, b, c); }
};

using Instruction = INSTRUCTION;
constexpr int THREADS = 256;
constexpr int SIDE = 4;  // CHAINS = SIDE * SIDE, as in a GEMM's register tile
LAUNCH_SHAPE(peak, THREADS, 0)

template <class T, int N>
__device__ void fill(T (&registers)[N], const void* random, int index) {
  for (int i = 0; i < N; ++i) registers[i] = static_cast<const T*>(random)[index * N + i];
}

template <class C, int C_COUNT, class A, int A_COUNT, class B, int B_COUNT>
__device__ void multiply(C (&c)[C_COUNT], A (&a)[A_COUNT], B (&b)[B_COUNT]) {
  detail::explode(Instruction::fma, c, make_int_sequence<C_COUNT>{}, a, make_int_sequence<A_COUNT>{}, b,
                  make_int_sequence<B_COUNT>{}, c, make_int_sequence<C_COUNT>{});
}

extern "C" __global__ void __launch_bounds__(THREADS) peak(const void* random, float* sink, int rounds) {
  Instruction::ARegisters a[SIDE];
  Instruction::BRegisters b[SIDE];
  Instruction::CRegisters c[SIDE][SIDE] = {};
  for (int i = 0; i < SIDE; ++i) {
    fill(a[i], random, threadIdx.x * SIDE + i);
    fill(b[i], random, (THREADS + threadIdx.x) * SIDE + i);
  }
#pragma unroll 8
  for (int round = 0; round < rounds; ++round)
#pragma unroll
    for (int i = 0; i < SIDE * SIDE; ++i) multiply(c[i / SIDE][i % SIDE], a[i / SIDE], b[i % SIDE]);

  float total = 0;
  for (auto& row : c)
    for (auto& chain : row)
      for (auto sum : chain) total += float(sum);
  if (total == 123) *sink = total;  // keeps the arithmetic alive
}
