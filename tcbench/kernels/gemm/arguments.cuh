// The arguments of every GEMM kernel: C = alpha * scale_a * scale_b * A * B + beta * C, `batch` times.
// GemmLayout in tcbench/gemm/layout.py sets the macros and builds the struct.
#pragma once

#include "common/elements.cuh"
#include "common/epilogue_op.cuh"

using Input = INPUT;
using Accumulator = ACCUMULATOR;
using Output = OUTPUT;
// The type in which alpha and beta are applied.
using Scalar = Conditional<is_same<Accumulator, __half>, float, Accumulator>;

// Strides are in elements. Offsets are 64-bit, since a matrix may have more than 2^31 elements.
template <class T>
struct Matrix {
  T* data;
  int64_t row_stride, column_stride, batch_stride;

  __device__ T* at(int batch, int row, int column) const {
    return data + batch * batch_stride + row * row_stride + column * column_stride;
  }
};

struct GemmArguments {
  Matrix<const Input> a;  // M x K
  Matrix<const Input> b;  // K x N
  Matrix<Output> c;       // M x N
  const float* scale_a;   // null for 1
  const float* scale_b;
  double alpha, beta;
  int m, n, k, batch;
};

// Converts an accumulator to an element of C. `alpha` includes scale_a and scale_b.
struct GemmEpilogueOp : EpilogueOp<Scalar> {
  __device__ explicit GemmEpilogueOp(const GemmArguments& arguments)
      : EpilogueOp{Scalar(arguments.alpha), Scalar(arguments.beta)} {
    if (arguments.scale_a) alpha *= *arguments.scale_a;
    if (arguments.scale_b) alpha *= *arguments.scale_b;
  }

  // Reads `c` only if beta is nonzero and `reads_c`.
  __device__ Output apply(Scalar accumulator, const Output* c, bool reads_c = true) const {
    return convert<Output>(EpilogueOp::apply(accumulator, [&] { return convert<Scalar>(*c); }, reads_c));
  }

  // Supports any strides. Does nothing if (`row`, `column`) is outside C.
  __device__ void store(const GemmArguments& arguments, int batch, int row, int column,
                        Scalar accumulator) const {
    if (row >= arguments.m || column >= arguments.n) return;
    Output* c = arguments.c.at(batch, row, column);
    *c = apply(accumulator, c);
  }
};
