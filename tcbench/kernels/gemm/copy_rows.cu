// Copies a batch of matrices between any two row strides, without accessing the padding.
// `cublas_padded` pads and unpads with it, so that a general-purpose copy does not limit its speed.
#include "common/elements.cuh"

using Bits = Conditional<ELEMENT_BYTES == 2, uint16_t, uint32_t>;
static_assert(sizeof(Bits) == ELEMENT_BYTES, "ELEMENT_BYTES must be 2 or 4");

constexpr int THREADS = 256;
constexpr int THREAD_ELEMENTS = 16;

// Strides count elements.
struct StridedRows {
  Bits* data;
  int64_t row_stride, batch_stride;
};

struct CopyParams {
  StridedRows source, target;
  uint32_t rows, columns, batch;
  uint32_t blocks_per_row;
  uint32_t log_lanes;  // log2 of the threads per row; a block copies several short rows
};

LAUNCH_SHAPE(copy_rows, THREADS, 0)
extern "C" __global__ void copy_rows(const CopyParams params) {
  const uint32_t lanes = 1 << params.log_lanes;
  const uint64_t global_row = uint64_t(blockIdx.x / params.blocks_per_row) * (THREADS >> params.log_lanes) +
                              (threadIdx.x >> params.log_lanes);
  const uint64_t matrix = params.batch > 1 ? global_row / params.rows : 0,
                 row = global_row - matrix * params.rows;
  if (matrix >= params.batch || row >= params.rows) return;
  const uint32_t first_column =
      blockIdx.x % params.blocks_per_row * lanes * THREAD_ELEMENTS + (threadIdx.x & (lanes - 1));
  const Bits* source =
      params.source.data + matrix * params.source.batch_stride + row * params.source.row_stride;
  Bits* target = params.target.data + matrix * params.target.batch_stride + row * params.target.row_stride;

  // All loads start before the first store.
  Bits values[THREAD_ELEMENTS];
#pragma unroll
  for (int i = 0; i < THREAD_ELEMENTS; ++i)
    if (first_column + i * lanes < params.columns) values[i] = source[first_column + i * lanes];
#pragma unroll
  for (int i = 0; i < THREAD_ELEMENTS; ++i)
    if (first_column + i * lanes < params.columns) target[first_column + i * lanes] = values[i];
}
