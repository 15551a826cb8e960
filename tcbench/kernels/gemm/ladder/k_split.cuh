// With IS_SPLIT_K, the batch entries are the K splits of one GEMM, which reduce_split_k.cu adds afterwards.
#pragma once

#include "gemm/arguments.cuh"

// Splits start at multiples of K_UNIT, which keeps A and B aligned. Each split has at least one unit.
constexpr int K_UNIT = 64;

// Returns `arguments` restricted to the K range of split `split_index`.
__device__ inline GemmArguments select_k_split(GemmArguments arguments, int split_index) {
  if constexpr (IS_SPLIT_K) {
    allow_dependent_launch();
    const int unit_count = ceil_div(arguments.k, K_UNIT);
    const int units_per_split = unit_count / arguments.batch, remainder = unit_count % arguments.batch;
    const int first_k = (split_index * units_per_split + min(split_index, remainder)) * K_UNIT;
    arguments.a.data += first_k * arguments.a.column_stride;
    arguments.b.data += first_k * arguments.b.row_stride;
    arguments.k = min(arguments.k - first_k, (units_per_split + (split_index < remainder)) * K_UNIT);
  }
  return arguments;
}
