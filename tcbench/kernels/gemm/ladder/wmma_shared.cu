// Kernel 2 of 3: a block's warps share tiles of A and B in shared memory, and prefetch the next tiles.
//
// A block computes a BLOCK_M x BLOCK_N tile of C, and each warp a WARP_M x WARP_N tile of that. K advances by
// BLOCK_K through two stages: while the warps multiply one, the next tiles are copied through registers to
// the other. One barrier per step guarantees both that the next stage is full and that the current one is
// free. A and B must be aligned as described in operand.cuh.
#include "gemm/ladder/fragments.cuh"
#include "gemm/ladder/operand.cuh"
#include "gemm/ladder/subtile.cuh"
#include "gemm/ladder/tile_order.cuh"

static_assert(STAGES == 2, "the main loop alternates between two stages");
static_assert(BLOCK_M % WARP_M == 0 && BLOCK_N % WARP_N == 0, "warps must tile the block");
static_assert(WARP_M % FRAGMENT_SIZE == 0 && WARP_N % FRAGMENT_SIZE == 0 && BLOCK_K % FRAGMENT_SIZE == 0,
              "fragments must tile the warp tile");
constexpr int WARPS_N = BLOCK_N / WARP_N;
constexpr int WARPS = BLOCK_M / WARP_M * WARPS_N;
constexpr int THREADS = WARPS * WARP_SIZE;
constexpr int FRAGMENTS_M = WARP_M / FRAGMENT_SIZE, FRAGMENTS_N = WARP_N / FRAGMENT_SIZE;

// Out-of-bounds elements are zero.
template <bool K_MAJOR>
__device__ inline uint4 read_chunk(const Operand<K_MAJOR>& source, int line, int position) {
  const Input* address = source.at(line, position);
  const int in_bounds_count = line < source.line_count ? source.line_length - position : 0;
  if (in_bounds_count >= CHUNK_ELEMENTS) return __ldg(reinterpret_cast<const uint4*>(address));
  static_assert(sizeof(Input) == 2, "elements must be 16-bit");
  const auto load_element = [&](int i) -> uint32_t {
    return i < in_bounds_count ? reinterpret_cast<const uint16_t*>(address)[i] : 0;
  };
  const auto load_word = [&](int i) { return load_element(2 * i) | load_element(2 * i + 1) << 16; };
  return {load_word(0), load_word(1), load_word(2), load_word(3)};
}

// A BLOCK_MN x BLOCK_K tile of an operand, with the same orientation as in global memory.
template <int BLOCK_MN, bool K_MAJOR>
struct alignas(32) SharedTile {
  static constexpr int LINES = K_MAJOR ? BLOCK_MN : BLOCK_K;
  static constexpr int LINE_CHUNKS = (K_MAJOR ? BLOCK_K : BLOCK_MN) / CHUNK_ELEMENTS;
  // The stride is an odd number of chunks, so the eight lines of a fragment load have no bank conflict.
  static constexpr int STRIDE = (LINE_CHUNKS + 1) * CHUNK_ELEMENTS;
  static constexpr int LINES_PER_PASS = THREADS / LINE_CHUNKS, PASSES = LINES / LINES_PER_PASS;
  static_assert(THREADS % LINE_CHUNKS == 0 && LINES % LINES_PER_PASS == 0, "passes must cover the tile");

  Input elements[LINES][STRIDE];

  // One thread's chunks of a tile, held in registers between global and shared memory.
  struct Prefetch {
    uint4 chunks[PASSES];

    __device__ explicit Prefetch(const Operand<K_MAJOR>& source) {
#pragma unroll
      for (int pass = 0; pass < PASSES; ++pass)
        chunks[pass] = read_chunk(source, get_line(pass), get_position());
    }
  };

  __device__ void store_prefetch(const Prefetch& prefetch) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass)
      *reinterpret_cast<uint4*>(&elements[get_line(pass)][get_position()]) = prefetch.chunks[pass];
  }

  template <class Fragment>
  __device__ void load_fragment(Fragment& fragment, int mn, int k) const {
    wmma::load_matrix_sync(fragment, K_MAJOR ? &elements[mn][k] : &elements[k][mn], STRIDE);
  }

  __device__ static int get_line(int pass) { return pass * LINES_PER_PASS + threadIdx.x / LINE_CHUNKS; }
  __device__ static int get_position() { return threadIdx.x % LINE_CHUNKS * CHUNK_ELEMENTS; }
};

using TileA = SharedTile<BLOCK_M, A_K_MAJOR>;
using TileB = SharedTile<BLOCK_N, B_K_MAJOR>;

struct Stage {
  TileA a;
  TileB b;
};

union SharedMemory {
  Stage stages[STAGES];
  Subtile<WARP_N> subtiles[WARPS];
};

using Accumulators = FragmentC[FRAGMENTS_M][FRAGMENTS_N];

// Each fragment of A multiplies every fragment of B, so each shared-memory load is used several times.
__device__ inline void multiply_accumulate(Accumulators& accumulators, const Stage& stage, int warp_row,
                                           int warp_column) {
#pragma unroll
  for (int k = 0; k < BLOCK_K; k += FRAGMENT_SIZE) {
    FragmentB b[FRAGMENTS_N];
#pragma unroll
    for (int j = 0; j < FRAGMENTS_N; ++j) stage.b.load_fragment(b[j], warp_column + j * FRAGMENT_SIZE, k);
#pragma unroll
    for (int i = 0; i < FRAGMENTS_M; ++i) {
      FragmentA a;
      stage.a.load_fragment(a, warp_row + i * FRAGMENT_SIZE, k);
#pragma unroll
      for (int j = 0; j < FRAGMENTS_N; ++j) wmma::mma_sync(accumulators[i][j], a, b[j], accumulators[i][j]);
    }
  }
}

// A second resident block hides barrier latency, but limits a thread to 128 registers. That is too few on
// sm_120, and for bf16, which WMMA loads word by word.
constexpr int BLOCKS_PER_SM = is_same<Input, __half> && __CUDA_ARCH__ < 1200 ? 2 : 1;

LAUNCH_SHAPE(wmma_shared, THREADS, sizeof(SharedMemory))

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    wmma_shared(const GemmArguments arguments) {
  extern __shared__ SharedMemory shared[];
  const int warp = threadIdx.x / WARP_SIZE;
  const int warp_row = warp / WARPS_N * WARP_M, warp_column = warp % WARPS_N * WARP_N;

  const TileOrigin tile = get_tile_origin<BLOCK_M, BLOCK_N>(arguments.m, arguments.n);
  auto a = get_operand_a(arguments, tile.batch).slice_from(tile.row, 0);
  auto b = get_operand_b(arguments, tile.batch).slice_from(tile.column, 0);

  Accumulators accumulators;
#pragma unroll
  for (int i = 0; i < FRAGMENTS_M; ++i)
#pragma unroll
    for (int j = 0; j < FRAGMENTS_N; ++j) wmma::fill_fragment(accumulators[i][j], Accumulator(0.0f));

  shared->stages[0].a.store_prefetch(TileA::Prefetch(a));
  shared->stages[0].b.store_prefetch(TileB::Prefetch(b));
  __syncthreads();

  // The last step prefetches from past the end of K, which reads nothing.
  for (int step = 0; step < ceil_div(arguments.k, BLOCK_K); ++step) {
    a = a.slice_from(0, BLOCK_K);
    b = b.slice_from(0, BLOCK_K);
    const TileA::Prefetch next_a(a);
    const TileB::Prefetch next_b(b);
    multiply_accumulate(accumulators, shared->stages[step % 2], warp_row, warp_column);
    shared->stages[1 - step % 2].a.store_prefetch(next_a);
    shared->stages[1 - step % 2].b.store_prefetch(next_b);
    __syncthreads();
  }

  const GemmEpilogueOp epilogue_op(arguments);
  auto& subtile = shared->subtiles[warp];
#pragma unroll
  for (int i = 0; i < FRAGMENTS_M; ++i) {
#pragma unroll
    for (int j = 0; j < FRAGMENTS_N; ++j)
      wmma::store_matrix_sync(&subtile.accumulators[0][j * FRAGMENT_SIZE], accumulators[i][j], subtile.STRIDE,
                              wmma::mem_row_major);
    subtile.store(arguments, epilogue_op, tile.batch, tile.row + warp_row + i * FRAGMENT_SIZE,
                  tile.column + warp_column);
  }
}
