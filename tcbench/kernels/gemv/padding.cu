// Copies a vector to column 0 of a row-major matrix that is one tensor-core tile wide, and back.
// A thread handles one row.
#include "common/elements.cuh"

constexpr int THREADS = 256;
using Row = Vector<__half, PADDED_COLUMNS>;

__device__ inline uint32_t get_row_index() { return blockIdx.x * THREADS + threadIdx.x; }

LAUNCH_SHAPE(pad_vector, THREADS, 0)
extern "C" __global__ void pad_vector(const __half* vector, Row* matrix, uint32_t length) {
  if (get_row_index() < length) matrix[get_row_index()] = Row{{vector[get_row_index()]}};
}

LAUNCH_SHAPE(extract_column, THREADS, 0)
extern "C" __global__ void extract_column(const Row* matrix, __half* vector, uint32_t length) {
  if (get_row_index() < length) vector[get_row_index()] = matrix[get_row_index()].elements[0];
}
