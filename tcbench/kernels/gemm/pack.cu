// Copies one or two batches of matrices, of any strides and alignment, into 16-byte aligned rows.
// The copy is bitwise, so one build serves every type of ELEMENT_BYTES. Row padding is undefined.
#include "common/unaligned.cuh"

using Element = Conditional<
    ELEMENT_BYTES == 1, uint8_t,
    Conditional<ELEMENT_BYTES == 2, uint16_t, Conditional<ELEMENT_BYTES == 4, uint32_t, uint64_t>>>;
constexpr int THREADS = 256;
constexpr int VECTOR = sizeof(uint4) / ELEMENT_BYTES;

// Strides count elements. The target's matrices are consecutive.
struct PackParams {
  const Element* source;
  Element* target;
  int64_t row_stride, column_stride, batch_stride, target_row_stride;
  int rows, columns, batch;
  uint32_t block_count;
};

// For contiguous source rows. A thread issues all its loads before its first store.
constexpr int VECTORS_PER_THREAD = 4;
__device__ inline void pack_rows(const PackParams& params, uint32_t block) {
  const uint32_t row_vectors = params.target_row_stride / VECTOR;
  const uint64_t block_start = uint64_t(block) * THREADS * VECTORS_PER_THREAD;
  const uint64_t first_line = block_start / row_vectors;
  const uint32_t first_vector = block_start - first_line * row_vectors;
  const uint32_t first_matrix = params.batch > 1 ? first_line / params.rows : 0;
  const uint32_t first_row = first_line - uint64_t(first_matrix) * params.rows;
  // The readable range is the entire matrix if its rows have no gaps, and otherwise only the row.
  const bool is_dense = params.row_stride == params.columns;

  UnalignedVector vectors[VECTORS_PER_THREAD] = {};
  bool is_inside[VECTORS_PER_THREAD];
#pragma unroll
  for (int i = 0; i < VECTORS_PER_THREAD; ++i) {
    const uint32_t vector = first_vector + i * THREADS + threadIdx.x;
    const uint32_t line = first_row + vector / row_vectors;
    const uint32_t matrix = first_matrix + line / params.rows, row = line % params.rows;
    const int column = vector % row_vectors * VECTOR, columns_left = params.columns - column;
    is_inside[i] = matrix < params.batch;
    if (!is_inside[i] || columns_left <= 0) continue;

    const Element* source = params.source + matrix * params.batch_stride + row * params.row_stride + column;
    const int64_t readable_before = column + (is_dense ? row * params.row_stride : 0);
    const int64_t readable_after =
        columns_left + (is_dense ? (params.rows - 1 - row) * params.row_stride : 0);
    vectors[i].load(source, readable_before, readable_after);
  }
  uint4* target = reinterpret_cast<uint4*>(params.target) + block_start + threadIdx.x;
#pragma unroll
  for (int i = 0; i < VECTORS_PER_THREAD; ++i)
    if (is_inside[i]) target[i * THREADS] = vectors[i].get_value();
}

// For any strides, and fastest for a transposed source: a tile is read by columns into shared memory, and
// written by rows.
constexpr int TILE_ROWS = 64, TILE_COLUMNS = 128 / ELEMENT_BYTES;
__device__ inline void pack_strided(const PackParams& params, uint32_t block) {
  __shared__ Element tile[TILE_ROWS][TILE_COLUMNS + ceil_div(4, ELEMENT_BYTES)];  // against bank conflicts
  const uint32_t tiles_m = ceil_div(params.rows, TILE_ROWS), tiles_n = ceil_div(params.columns, TILE_COLUMNS);
  const int64_t matrix = block / (tiles_m * tiles_n);
  const int64_t first_row = block % tiles_m * TILE_ROWS;
  const int64_t first_column = block / tiles_m % tiles_n * TILE_COLUMNS;

  const Element* source = params.source + matrix * params.batch_stride;
#pragma unroll
  for (int step = 0; step < TILE_ROWS * TILE_COLUMNS; step += THREADS) {
    const int r = threadIdx.x % TILE_ROWS, c = (step + threadIdx.x) / TILE_ROWS;
    const int64_t row = first_row + r, column = first_column + c;
    const bool is_inside = row < params.rows && column < params.columns;
    tile[r][c] = is_inside ? source[row * params.row_stride + column * params.column_stride] : 0;
  }
  __syncthreads();

  Element* target = params.target + matrix * params.rows * params.target_row_stride;
#pragma unroll
  for (int step = 0; step < TILE_ROWS * TILE_COLUMNS; step += THREADS * VECTOR) {
    const int r = (step + threadIdx.x * VECTOR) / TILE_COLUMNS, c = threadIdx.x * VECTOR % TILE_COLUMNS;
    const int64_t row = first_row + r, column = first_column + c;
    uint4 vector;
    for (int j = 0; j < VECTOR; ++j) reinterpret_cast<Element*>(&vector)[j] = tile[r][c + j];
    if (row < params.rows && column < params.columns)
      *reinterpret_cast<uint4*>(target + row * params.target_row_stride + column) = vector;
  }
}

struct PackParamsPair {
  PackParams first, second;  // the second may have no blocks
};

LAUNCH_SHAPE(pack, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS) pack(const __grid_constant__ PackParamsPair pair) {
  allow_dependent_launch();
  const bool is_first = blockIdx.x < pair.first.block_count;
  const PackParams params = is_first ? pair.first : pair.second;
  const uint32_t block = blockIdx.x - (is_first ? 0 : pair.first.block_count);
  if (params.column_stride == 1) pack_rows(params, block);
  else pack_strided(params, block);
}
