// Rescales the accumulators of split operands (gemm/split_row.cuh), and makes the method accurate on any
// input: if an accumulator cannot be proved accurate, the warp recomputes its 16 x 8 subtile in FP64 from the
// original operands. This fallback is much slower, and typical data almost never needs it.
#pragma once

#include "gemm/hopper/config.cuh"

#if SPLITS_FP32

// Outside this range, the scale is not a normal FP32 number, or FP32's own partial sums might overflow.
constexpr int MIN_EXPONENT = -126, MAX_EXPONENT = 64;

// The FP64 instruction has the same accumulator layout as wgmma.
__device__ inline Vector<float, 4> compute_subtile_fp64(const Params& params, const Tile& tile, int row,
                                                        int column) {
  const GemmArguments& gemm = params.gemm;
  const int lane = threadIdx.x % WARP_SIZE;
  // Out-of-bounds rows and columns are clamped to the last one. They are never stored.
  const float* a_upper = gemm.a.at(tile.batch, min(row + lane / 4, gemm.m - 1), 0);
  const float* a_lower = gemm.a.at(tile.batch, min(row + lane / 4 + 8, gemm.m - 1), 0);
  const float* b = gemm.b.at(tile.batch, 0, min(column + lane / 4, gemm.n - 1));
  double accumulators[4] = {};
#pragma unroll 1
  for (int k_tile = tile.first_k_tile; k_tile < tile.first_k_tile + tile.k_tile_count; ++k_tile) {
    float terms[TILE_K / 4][3];
#pragma unroll
    for (int step = 0; step < TILE_K / 4; ++step) {
      const int64_t k = int64_t(k_tile) * TILE_K + 4 * step + lane % 4;
      terms[step][0] = k < gemm.k ? __ldg(a_upper + k * gemm.a.column_stride) : 0;
      terms[step][1] = k < gemm.k ? __ldg(a_lower + k * gemm.a.column_stride) : 0;
      terms[step][2] = k < gemm.k ? __ldg(b + k * gemm.b.row_stride) : 0;
    }
#pragma unroll
    for (auto& term : terms)
      asm volatile(
          "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
          : "+d"(accumulators[0]), "+d"(accumulators[1]), "+d"(accumulators[2]), "+d"(accumulators[3])
          : "d"(double(term[0])), "d"(double(term[1])), "d"(double(term[2])));
  }
  return {float(accumulators[0]), float(accumulators[1]), float(accumulators[2]), float(accumulators[3])};
}

__device__ inline void rescale_accumulators(Mma::Accumulators& accumulators, const Params& params,
                                            const Tile& tile, int warp) {
  const GemmArguments& gemm = params.gemm;
  const SplitRow* a_rows = params.a_rows + int64_t(tile.batch * params.schedule.a_has_batch) * gemm.m;
  const SplitRow* b_rows = params.b_rows + int64_t(tile.batch * params.schedule.b_has_batch) * gemm.n;
  const int first_row = tile.row + get_warp_row(warp, 0);

  uint32_t unsafe_mask = 0;
#pragma unroll
  for (int i = 0; i < Mma::Accumulators::COUNT; ++i) {
    const int row = first_row + get_accumulator_row(i), column = tile.column + get_accumulator_column(i);
    const SplitRow a = a_rows[min(row, gemm.m - 1)], b = b_rows[min(column, gemm.n - 1)];
    const int exponent = a.exponent + b.exponent;
    const bool is_safe = fabsf(accumulators[i]) >= a.min_safe_sum + b.min_safe_sum &&
                         uint32_t(exponent - MIN_EXPONENT) <= MAX_EXPONENT - MIN_EXPONENT;
    if (!is_safe && row < gemm.m && column < gemm.n) unsafe_mask |= 1u << i / 4;
    accumulators.registers[i] *= __uint_as_float(127 + exponent << 23);
  }

  for (unsafe_mask = __reduce_or_sync(ALL_LANES, unsafe_mask); unsafe_mask; unsafe_mask &= unsafe_mask - 1) {
    const int subtile = __ffs(unsafe_mask) - 1;
    const Vector<float, 4> exact = compute_subtile_fp64(params, tile, first_row, tile.column + 8 * subtile);
#pragma unroll
    for (int i = 0; i < Mma::Accumulators::COUNT; ++i)
      if (i / 4 == subtile) accumulators.registers[i] = exact.elements[i % 4];
  }
}

#endif
