// Epilogues: store a consumer warpgroup's accumulators to C. The simplest is here, and staged_store.cuh and
// split_k_store.cuh build on it. An epilogue's struct is its shared memory, and has these methods:
//   init     called by one thread
//   fetch_c  called by each consumer warp during a tile's main loop, if C is read
//   store    called by each consumer warp for each tile
//   finish   called before the block exits
#pragma once

#include "common/epilogue_op.cuh"
#include "gemm/hopper/config.cuh"

__device__ inline Scalar compute_output(Scalar accumulator, const EpilogueOp<Scalar>& op,
                                        const GemmArguments& gemm, int batch, int row, int column) {
  // Passing these conditions to `apply` instead makes kernels with LineStore 4% longer.
  if (!READS_C || !op.needs_old_value() || row >= gemm.m || column >= gemm.n) return op.apply(accumulator);
  return op.apply(accumulator, [&] { return convert<Scalar>(*gemm.c.at(batch, row, column)); });
}

// Prefetches a tile of C into L2 during the tile's main loop.
__device__ inline void prefetch_c(const GemmArguments& gemm, const Tile& tile) {
  constexpr int LINE_ELEMENTS = SWIZZLE_BYTES / sizeof(Output);
  constexpr int LINES = C_BY_COLUMNS ? TILE_N : TILE_M,
                CHUNKS = ceil_div(C_BY_COLUMNS ? TILE_M : TILE_N, LINE_ELEMENTS);
#pragma unroll 1
  for (int i = threadIdx.x % (CONSUMERS_PER_TILE * WARPGROUP_SIZE); i < LINES * CHUNKS;
       i += CONSUMERS_PER_TILE * WARPGROUP_SIZE) {
    const int line = i / CHUNKS, offset = i % CHUNKS * LINE_ELEMENTS;
    const int row = tile.row + (C_BY_COLUMNS ? offset : line),
              column = tile.column + (C_BY_COLUMNS ? line : offset);
    if (row < gemm.m && column < gemm.n)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(gemm.c.at(tile.batch, row, column)));
  }
}

// Stores COUNT adjacent accumulators of a row, except those outside C, in the widest vectors that C allows.
template <int COUNT>
__device__ inline void store_row_range(const GemmArguments& gemm, const EpilogueOp<Scalar>& op, int batch,
                                       int row, int column, const Scalar (&accumulators)[COUNT]) {
  constexpr int VECTOR = C_VECTOR == 0 ? 1 : C_VECTOR < COUNT ? C_VECTOR : COUNT;
  const int64_t column_stride = C_VECTOR ? 1 : gemm.c.column_stride;
  Output* target = gemm.c.at(batch, row, 0) + column * column_stride;
#pragma unroll
  for (int i = 0; i < COUNT; i += VECTOR) {
    Vector<Output, VECTOR> vector;
#pragma unroll
    for (int j = 0; j < VECTOR; ++j)
      vector.elements[j] =
          convert<Output>(compute_output(accumulators[i + j], op, gemm, batch, row, column + i + j));
    if (row < gemm.m && column + i < gemm.n)
      *reinterpret_cast<decltype(vector)*>(target + i * column_stride) = vector;
  }
}

// Stores directly from registers. Supports any strides of C.
struct DirectStore {
  __device__ void init() {}
  __device__ void fetch_c(const GemmArguments& gemm, const Tile& tile, int) { prefetch_c(gemm, tile); }
  __device__ void finish() {}

  __device__ void store(const Params& params, const EpilogueOp<Scalar>& op, const Tile& tile, int warp,
                        const Mma::Accumulators (&accumulators)[ROW_BLOCKS]) {
#pragma unroll
    for (int row_block = 0; row_block < ROW_BLOCKS; ++row_block)
#pragma unroll
      for (int i = 0; i < Mma::Accumulators::COUNT; i += 2)
        store_row_range<2>(params.gemm, op, tile.batch,
                           tile.row + get_warp_row(warp, row_block) + get_accumulator_row(i),
                           tile.column + get_accumulator_column(i),
                           {accumulators[row_block][i], accumulators[row_block][i + 1]});
  }
};
