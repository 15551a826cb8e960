// Kernel 1 of 3: a warp computes one 16 x 16 tile of C from fragments loaded directly from global memory.
//
// Warps share no data, so each loads 1 KB per WMMA operation, and memory traffic limits the speed. A and B
// must be aligned as described in operand.cuh.
#include "gemm/ladder/fragments.cuh"
#include "gemm/ladder/operand.cuh"
#include "gemm/ladder/subtile.cuh"
#include "gemm/ladder/tile_order.cuh"

static_assert(WARP_M == FRAGMENT_SIZE && WARP_N == FRAGMENT_SIZE && BLOCK_K == FRAGMENT_SIZE,
              "a warp computes one fragment");
constexpr int WARPS_N = BLOCK_N / WARP_N;
constexpr int WARPS = BLOCK_M / WARP_M * WARPS_N;
constexpr int THREADS = WARPS * WARP_SIZE;

// One per warp.
union alignas(32) Scratch {
  Input padded_fragment[FRAGMENT_SIZE * FRAGMENT_SIZE];
  Subtile<FRAGMENT_SIZE> subtile;
};

// WMMA loads a full fragment from a 32-byte aligned address with a 32-bit stride. Any other fragment is first
// copied to shared memory, with zeros for out-of-bounds elements.
template <class Fragment, bool K_MAJOR>
__device__ inline void load_fragment(Fragment& fragment, const Operand<K_MAJOR>& source, Scratch& scratch) {
  constexpr int64_t MAX_STRIDE = (1 << 30) / FRAGMENT_SIZE / sizeof(Input);
  const bool is_full = source.line_count >= FRAGMENT_SIZE && source.line_length >= FRAGMENT_SIZE;
  if (is_full && reinterpret_cast<uint64_t>(source.data) % 32 == 0 && source.line_stride <= MAX_STRIDE) {
    wmma::load_matrix_sync(fragment, source.data, source.line_stride);
    return;
  }
#pragma unroll 1
  for (int i = threadIdx.x % WARP_SIZE; i < FRAGMENT_SIZE * FRAGMENT_SIZE; i += WARP_SIZE) {
    const int line = i / FRAGMENT_SIZE, position = i % FRAGMENT_SIZE;
    const bool is_in_bounds = line < source.line_count && position < source.line_length;
    scratch.padded_fragment[i] = is_in_bounds ? *source.at(line, position) : Input(0.0f);
  }
  __syncwarp();
  wmma::load_matrix_sync(fragment, scratch.padded_fragment, FRAGMENT_SIZE);
  __syncwarp();
}

LAUNCH_SHAPE(wmma_naive, THREADS, WARPS * sizeof(Scratch))

extern "C" __global__ void __launch_bounds__(THREADS, 1) wmma_naive(const GemmArguments arguments) {
  extern __shared__ Scratch warp_scratch[];
  const int warp = threadIdx.x / WARP_SIZE;
  Scratch& scratch = warp_scratch[warp];

  const TileOrigin tile = get_tile_origin<BLOCK_M, BLOCK_N>(arguments.m, arguments.n);
  const int row = tile.row + warp / WARPS_N * WARP_M, column = tile.column + warp % WARPS_N * WARP_N;
  if (row >= arguments.m || column >= arguments.n) return;
  const auto a = get_operand_a(arguments, tile.batch);
  const auto b = get_operand_b(arguments, tile.batch);

  FragmentC accumulators;
  wmma::fill_fragment(accumulators, Accumulator(0.0f));
  for (int step = 0; step < ceil_div(arguments.k, FRAGMENT_SIZE); ++step) {
    FragmentA fragment_a;
    FragmentB fragment_b;
    load_fragment(fragment_a, a.slice_from(row, step * FRAGMENT_SIZE), scratch);
    load_fragment(fragment_b, b.slice_from(column, step * FRAGMENT_SIZE), scratch);
    wmma::mma_sync(accumulators, fragment_a, fragment_b, accumulators);
  }

  wmma::store_matrix_sync(&scratch.subtile.accumulators[0][0], accumulators, scratch.subtile.STRIDE,
                          wmma::mem_row_major);
  scratch.subtile.store(arguments, GemmEpilogueOp(arguments), tile.batch, row, column);
}
