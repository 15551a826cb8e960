// The configuration of one instantiation of the Hopper GEMM. tcbench/gemm/hopper/launch.py sets the macros:
//   TILE_M, TILE_N        the size of a block's tile of C
//   CONSUMERS             the number of warpgroups that multiply
//   PING_PONG             whether two consumers process alternate tiles, or all divide each tile's rows
//   STAGES                the number of K tiles that shared memory holds
//   CLUSTER_M, CLUSTER_N  the number of blocks with adjacent tiles, which multicast their loads
//   CLUSTER_K             the number of blocks with the same tile, which split K
//   STORE, READS_C        the epilogue's type, and whether it adds beta * C
//   STAGING_BYTES         the size of the epilogue's buffers (staged_store.cuh)
//   C_BY_COLUMNS          whether C's contiguous lines are its columns, as in a transposed GEMM
//   C_VECTOR              the vector length for stores along such a line; 0 if C has no contiguous axis
//   SPLITS_FP32           whether each FP32 operand is given as two fp16 terms (split_fp32.cuh)
//   PIXELS                for a convolution, the operand that holds its input: 'a' or 'b' (window.cuh)
// tcbench/gemm/hopper/params.py mirrors the parameter structs.
#pragma once

#include "gemm/arguments.cuh"
#include "gemm/split_row.cuh"
#include "hopper/tma.cuh"
#include "hopper/wgmma.cuh"

using Mma = Wgmma<Conditional<SPLITS_FP32, __half, Input>, Accumulator, A_K_MAJOR, B_K_MAJOR>;

constexpr int TILE_K = SWIZZLE_BYTES / sizeof(Input);
constexpr int CONSUMERS_PER_TILE = PING_PONG ? 1 : CONSUMERS;       // the consumer group
constexpr int ROW_BLOCKS = TILE_M / (CONSUMERS_PER_TILE * Mma::M);  // 64-row MMA blocks per consumer
constexpr int CONSUMER_WARPS = 4 * CONSUMERS;
constexpr int WARP_ROWS = 16;  // of a row block
constexpr int CLUSTER_SIZE = CLUSTER_M * CLUSTER_N * CLUSTER_K;

static_assert(ROW_BLOCKS * CONSUMERS_PER_TILE * Mma::M == TILE_M,
              "TILE_M must be a multiple of 64 per consumer");
static_assert(!PING_PONG || (CONSUMERS == 2 && CLUSTER_K == 1), "PING_PONG needs 2 consumers and no split-K");
static_assert(CLUSTER_K == 1 || CLUSTER_M * CLUSTER_N == 1, "a cluster cannot both multicast and split K");

// The ids of named barriers. The last two are base ids, to which the consumer index is added.
enum { BARRIERS_READY = 1, PING_PONG_ORDER = 2, CHUNK_STAGED = 4 };

// Divides an integer below 2^31 with one multiplication. A true division would delay the first load.
struct Divisor {
  uint32_t value, multiplier, shift;

  __device__ uint32_t divide(uint32_t dividend) const { return uint64_t(dividend) * multiplier >> shift; }
  __device__ uint32_t modulo(uint32_t dividend) const { return dividend - divide(dividend) * value; }
};

// See scheduler.cuh. A tile here is the output of one cluster.
struct Schedule {
  uint32_t tile_count;         // 0 if the grid has one cluster per tile
  uint32_t is_grid_x_along_n;  // whether blockIdx.x, in such a grid, indexes columns
  uint32_t tiles_n, last_band;
  Divisor tiles_per_matrix, tiles_per_band, band_height, last_band_height;
  uint32_t k_tiles_per_split, k_tile_remainder;
  uint32_t is_batch_split_k;  // 1 if the batch is K splits, which another kernel reduces
  uint32_t a_has_batch, b_has_batch;
  uint32_t stage_bytes;                    // less than sizeof(Stage) if a matrix has fewer rows than a tile
  uint32_t max_tile_row, max_tile_column;  // the last position at which a tile may start
  uint32_t launches_dependents;            // 1 if the next launch is ours and may overlap this one
  uint32_t is_tail_region;  // 1 if the previous launch computes the rest of C from the same operands
};

// See window.cuh. Pairs are (x, y).
struct Window {
  Divisor output_width, output_height, filter_width, k_tiles_per_tap;
  int stride[2], padding[2], dilation[2];
  int first_tap, tap_step;  // a flipped filter is traversed backwards from its last tap
  int group_channels, group_images, group_filters;  // the offsets between consecutive groups
};

struct Params {
  Schedule schedule;
  const SplitRow *a_rows, *b_rows;  // with SPLITS_FP32
  GemmArguments gemm;
  TensorMap a, b, c;
#ifdef PIXELS
  Window window;
#endif
};

// A block's unit of work: a tile of one C, and the range of K tiles to accumulate.
struct Tile {
  int batch, row, column;
  int first_k_tile, k_tile_count;
};

// This block's coordinates in its cluster.
__device__ inline int get_cluster_rank() { return blockIdx.x % CLUSTER_SIZE; }
__device__ inline int get_rank_m() { return get_cluster_rank() % CLUSTER_M; }
__device__ inline int get_rank_n() { return get_cluster_rank() / CLUSTER_M % CLUSTER_N; }
__device__ inline int get_rank_k() { return get_cluster_rank() / (CLUSTER_M * CLUSTER_N); }

// Returns the first row, within the tile, of a consumer warp's 16 rows of `row_block`.
__device__ inline int get_warp_row(int warp, int row_block) {
  return (warp / 4 % CONSUMERS_PER_TILE * ROW_BLOCKS + row_block) * Mma::M + warp % 4 * WARP_ROWS;
}

// The position of a lane's accumulator `i`, relative to its warp's first row and the tile's first column.
__device__ inline int get_accumulator_row(int i) { return threadIdx.x % WARP_SIZE / 4 + i / 2 % 2 * 8; }
__device__ inline int get_accumulator_column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }
