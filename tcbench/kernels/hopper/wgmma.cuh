// wgmma: four warps multiply 64 rows of A by N columns of B, both in shared memory, into their registers.
//
// Operands have the layout of TMA's 128-byte swizzle: lines of 128 bytes, whose 16-byte chunks are permuted
// by the line's index modulo 8.
//   K-major:   a line holds 128 bytes of K for one row of A or column of B.
//   MN-major:  a line holds 64 rows or columns for one k, and 64 such lines form a panel. 16-bit types only.
// The including file defines TILE_N, the N of the instruction: 8, or a multiple of 16 up to 256.
#pragma once

// Only CuTe's instruction wrappers are included. Its layout algebra would triple the compile time.
#if TILE_N > 32 && TILE_N != 64 && TILE_N != 96 && TILE_N % 64 != 0
#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED
#endif
#include <cute/arch/mma_sm90_gmma.hpp>
#include <cuda/std/__utility/integer_sequence.h>

#include "common/elements.cuh"
#include "hopper/sync.cuh"

constexpr int SWIZZLE_BYTES = 128;
constexpr int PANEL_BYTES = 64 * SWIZZLE_BYTES;

// Returns the offset of `byte` of `line`, from a base aligned to 1024 bytes.
__device__ inline uint32_t get_swizzled_offset(int line, int byte) {
  return line * SWIZZLE_BYTES + (byte ^ line % 8 * 16);
}

__device__ inline void wgmma_begin() { cute::warpgroup_arrive(); }
__device__ inline void wgmma_commit() { cute::warpgroup_commit_batch(); }

// Returns once all but the latest PENDING committed groups have finished.
template <int PENDING>
__device__ inline void wgmma_wait() {
  cute::warpgroup_wait<PENDING>();
}

#define WGMMA_PASTE(n, suffix) cute::SM90::GMMA::MMA_64x##n##suffix
#define WGMMA_NAMED(n, suffix) WGMMA_PASTE(n, suffix)

template <class Input, class Accumulator, bool A_IS_K_MAJOR, bool B_IS_K_MAJOR>
__device__ auto select_wgmma_instruction() {
  using cute::SM90::GMMA::Major;
  constexpr Major A = A_IS_K_MAJOR ? Major::K : Major::MN, B = B_IS_K_MAJOR ? Major::K : Major::MN;
  if constexpr (is_same<Accumulator, __half>) return WGMMA_NAMED(TILE_N, x16_F16F16F16_SS)<A, B>{};
  else if constexpr (is_same<Input, __half>) return WGMMA_NAMED(TILE_N, x16_F32F16F16_SS)<A, B>{};
  else if constexpr (is_same<Input, __nv_bfloat16>) return WGMMA_NAMED(TILE_N, x16_F32BF16BF16_SS)<A, B>{};
  else if constexpr (is_same<Input, float>) return WGMMA_NAMED(TILE_N, x8_F32TF32TF32_SS_TN)<>{};
  else if constexpr (is_same<Input, int8_t>) return WGMMA_NAMED(TILE_N, x32_S32S8S8_SS_TN){};
  else return WGMMA_NAMED(TILE_N, x32_F32E4M3E4M3_SS_TN)<>{};
}

template <class Input, class Accumulator, bool A_IS_K_MAJOR, bool B_IS_K_MAJOR>
struct Wgmma {
  static constexpr int M = 64, N = TILE_N, K = 32 / sizeof(Input);
  static constexpr int STEPS = SWIZZLE_BYTES / 32;
  static_assert(sizeof(Input) == 2 || (A_IS_K_MAJOR && B_IS_K_MAJOR), "only 16-bit types can be MN-major");

  // A thread's fragment of the 64 x N accumulators. Warp w has rows 16w to 16w + 15. Of every 8 columns, lane
  // l has columns 2 (l % 4) and the next, in row l / 4 and then in row l / 4 + 8: four values in total.
  struct Accumulators {
    static constexpr int COUNT = N / 2, REGISTERS = COUNT * sizeof(Accumulator) / 4;
    Conditional<is_same<Accumulator, float>, float, uint32_t> registers[REGISTERS];

    __device__ auto operator[](int i) const {
      if constexpr (is_same<Accumulator, __half>)
        return __half2float(__ushort_as_half(registers[i / 2] >> i % 2 * 16));
      else return Accumulator(registers[i]);
    }

    // Prevents the compiler from moving a use of the accumulators across a wait.
    __device__ void fence_registers() {
#pragma unroll
      for (auto& value : registers) cute::warpgroup_fence_operand(value);
    }
  };

  // Starts accumulators = a * b, or accumulators += a * b, over 128 bytes of K.
  __device__ static void multiply(Accumulators& accumulators, uint32_t a, uint32_t b, bool accumulate) {
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < STEPS; ++step)
      multiply_step(accumulators, a, step, b, step, accumulate || step > 0);
  }

  // One instruction, on 32 bytes of each operand's lines. `wgmma_begin` must precede a sequence of these.
  __device__ static void multiply_step(Accumulators& accumulators, uint32_t a, int a_step, uint32_t b,
                                       int b_step, bool accumulate) {
    issue(accumulators, make_descriptor<A_IS_K_MAJOR>(a, a_step), make_descriptor<B_IS_K_MAJOR>(b, b_step),
          accumulate, cuda::std::make_integer_sequence<int, Accumulators::REGISTERS>{});
  }

 private:
  using Instruction = decltype(select_wgmma_instruction<Input, Accumulator, A_IS_K_MAJOR, B_IS_K_MAJOR>());

  // The matrix descriptor of the PTX manual. Addresses and strides are in units of 16 bytes.
  template <bool IS_K_MAJOR>
  __device__ static uint64_t make_descriptor(uint32_t address, int step) {
    constexpr uint32_t STEP_BYTES = IS_K_MAJOR ? 32 : K * SWIZZLE_BYTES;
    constexpr uint32_t PANEL_STRIDE = PANEL_BYTES / 16, PATTERN_STRIDE = 8 * SWIZZLE_BYTES / 16,
                       SWIZZLE_128 = 1;
    // In a cluster, the high bits of a shared address identify the block.
    const uint32_t low = ((address & 0x3ffff) / 16 | PANEL_STRIDE << 16) + step * STEP_BYTES / 16;
    return uint64_t(PATTERN_STRIDE | SWIZZLE_128 << 30) << 32 | low;
  }

  template <int... I>
  __device__ static void issue(Accumulators& accumulators, uint64_t a, uint64_t b, bool accumulate,
                               cuda::std::integer_sequence<int, I...>) {
    Instruction::fma(a, b, accumulators.registers[I]..., cute::SM90::GMMA::ScaleOut(accumulate));
  }
};
