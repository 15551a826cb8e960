// A or B as a sequence of contiguous lines, so that one loader supports both operands in both transpositions.
//
// "MN" is the axis that is not K: M for A, and N for B. A K-major operand has one line per MN index, and an
// MN-major operand has one per K index. Lines start on 16-byte boundaries and may have any length.
#pragma once

#include "gemm/arguments.cuh"

constexpr int CHUNK_BYTES = 16;  // the widest load
constexpr int CHUNK_ELEMENTS = CHUNK_BYTES / sizeof(Input);

template <bool K_MAJOR>
struct Operand {
  const Input* data;
  int64_t line_stride;
  int line_count, line_length;

  // Returns the submatrix that starts at (`mn`, `k`).
  __device__ Operand slice_from(int mn, int k) const {
    const int line = K_MAJOR ? mn : k, position = K_MAJOR ? k : mn;
    return {at(line, position), line_stride, line_count - line, line_length - position};
  }

  __device__ const Input* at(int line, int position) const { return data + line * line_stride + position; }
};

__device__ inline Operand<A_K_MAJOR> get_operand_a(const GemmArguments& arguments, int batch) {
  const auto& a = arguments.a;
  if constexpr (A_K_MAJOR) return {a.at(batch, 0, 0), a.row_stride, arguments.m, arguments.k};
  else return {a.at(batch, 0, 0), a.column_stride, arguments.k, arguments.m};
}

__device__ inline Operand<B_K_MAJOR> get_operand_b(const GemmArguments& arguments, int batch) {
  const auto& b = arguments.b;
  if constexpr (B_K_MAJOR) return {b.at(batch, 0, 0), b.column_stride, arguments.n, arguments.k};
  else return {b.at(batch, 0, 0), b.row_stride, arguments.k, arguments.n};
}
