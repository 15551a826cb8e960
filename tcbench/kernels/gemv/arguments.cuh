// The arguments of every GEMV kernel. tcbench/gemm/gemv/planner.py sets the macros and builds the struct.
//
// The kernels use the memory layout of A: `rows` contiguous rows of `columns` elements, `row_stride` apart.
// In their grids, x indexes the tiles of y, y indexes the K splits, and z indexes the batch.
#pragma once

#include "common/elements.cuh"
#include "common/epilogue_op.cuh"

using Input = INPUT;
using Output = OUTPUT;
using Accumulator = Conditional<is_same<Input, double>, double, float>;

// Strides are in elements. Sizes are under 2^31, so an unsigned index can pass the end without wrapping. The
// fields that the first loads need come first, so that they share one line of the constant cache.
struct GemvArguments {
  const Input* a;
  const Input* x;
  int64_t row_stride, runtime_x_stride;
  uint32_t rows, columns;
  uint32_t lanes_log2;    // a thread group of 2^lanes_log2 adjacent threads reads along one row
  uint32_t output_count;  // the length of y
  Output* y;
  int64_t y_stride;
  Accumulator* partials;  // [batch][split][output], if a second launch reduces the splits
  EpilogueOp<Accumulator> epilogue_op;
  int64_t a_batch_stride, x_batch_stride, y_batch_stride;

  __device__ static int64_t get_batch_index() { return BATCHED ? blockIdx.z : 0; }
  __device__ int64_t get_x_stride() const { return X_STRIDED ? runtime_x_stride : 1; }
  __device__ const Input* get_a() const { return a + get_batch_index() * a_batch_stride; }
  __device__ const Input* get_x() const { return x + get_batch_index() * x_batch_stride; }
  __device__ Output* get_y_address(uint32_t index) const {
    return y + get_batch_index() * y_batch_stride + index * y_stride;
  }

  __device__ Accumulator* get_partial_address(uint32_t split, uint32_t split_count, uint32_t index) const {
    return partials + (get_batch_index() * split_count + split) * output_count + index;
  }

  __device__ void store(uint32_t index, Accumulator sum) const {
    const Accumulator value =
        epilogue_op.apply(sum, [&] { return convert<Accumulator>(*get_y_address(index)); }, READS_Y);
    *get_y_address(index) = convert<Output>(value);
  }
};
