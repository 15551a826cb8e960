// Kernel 3 of 3: mma.sync, with ldmatrix from a ring buffer of swizzled stages that cp.async fills. Requires
// sm_80.
//
// A block computes a BLOCK_M x BLOCK_N tile of C, and each warp a WARP_M x WARP_N tile of that. There are two
// pipelines. Copies from global memory run STAGES - 1 tiles ahead and bypass the registers. Loads from shared
// memory run one MMA_K step ahead, into a second set of fragments.
//
// There is one barrier per tile, between loading its last fragments and multiplying them. Every thread first
// waits for its own copies of the next tile, so after the barrier that tile is complete and the current stage
// is free. A and B must be aligned as described in operand.cuh, and K-major if they are 8-bit.
#include "gemm/ladder/k_split.cuh"
#include "gemm/ladder/subtile.cuh"
#include "gemm/ladder/swizzled_tile.cuh"
#include "gemm/ladder/tile_order.cuh"

static_assert(BLOCK_M % WARP_M == 0 && BLOCK_N % WARP_N == 0, "warps must tile the block");
constexpr int WARPS_N = BLOCK_N / WARP_N;
constexpr int WARPS = BLOCK_M / WARP_M * WARPS_N;
constexpr int THREADS = WARPS * WARP_SIZE;
constexpr int MMAS_M = WARP_M / MMA_M, MMAS_N = WARP_N / MMA_N;
constexpr int K_STEPS = BLOCK_K / MMA_K;
static_assert(K_STEPS % 2 == 0, "every tile must start in the first set of fragments");
static_assert(STAGES >= 3, "a tile is awaited while a later one is being copied");

using TileA = SwizzledTile<BLOCK_M, A_K_MAJOR>;
using TileB = SwizzledTile<BLOCK_N, B_K_MAJOR>;
using WriterA = TileWriter<TileA, THREADS>;
using WriterB = TileWriter<TileB, THREADS>;
using ReaderA = TileReader<TileA, WARP_M, true>;
using ReaderB = TileReader<TileB, WARP_N, false>;
using Accumulators = MmaAccumulators[MMAS_M][MMAS_N];

struct Stage {
  TileA a;
  TileB b;
};

struct SharedMemory {
  union {
    Stage stages[STAGES];
    Subtile<WARP_N> subtiles[WARPS];
  };
  TileOrigin tile;  // saved for the epilogue, since the main loop may need every register
};

// A position in the ring buffer of stages, as 32-bit shared-memory addresses.
struct StageCursor {
  uint32_t base_address, offset = 0;

  __device__ uint32_t get_a_address() const { return base_address + offset; }
  __device__ uint32_t get_b_address() const { return base_address + offset + sizeof(TileA); }
  __device__ void advance() { offset = offset == (STAGES - 1) * sizeof(Stage) ? 0 : offset + sizeof(Stage); }
};

// Fills the ring buffer tile by tile. Only the last K tile can be partial, so it is copied first, and the
// main loop needs no bounds check on K. After the end of K, copies read nothing but still commit groups.
class Loader {
  WriterA a;
  WriterB b;
  StageCursor stage;
  int remaining_tiles;

 public:
  __device__ Loader(const Operand<A_K_MAJOR>& source_a, const Operand<B_K_MAJOR>& source_b, int tile_count,
                    StageCursor first_stage)
      : a(WriterA::make_for_full_tiles(source_a)), b(WriterB::make_for_full_tiles(source_b)),
        stage(first_stage), remaining_tiles(tile_count) {
    WriterA(source_a.slice_from(0, (tile_count - 1) * BLOCK_K)).copy(stage.get_a_address());
    WriterB(source_b.slice_from(0, (tile_count - 1) * BLOCK_K)).copy(stage.get_b_address());
    commit();
  }

  // Starts copying slice `slice_index` of the SLICE_COUNT slices of the next tile.
  template <int SLICE_COUNT = 1>
  __device__ void copy(int slice_index = 0) {
    a.copy<SLICE_COUNT>(stage.get_a_address(), slice_index);
    b.copy<SLICE_COUNT>(stage.get_b_address(), slice_index);
    if (slice_index < SLICE_COUNT - 1) return;
    commit();
    a.advance();
    b.advance();
  }

 private:
  __device__ void commit() {
    commit_copies();
    stage.advance();
    if (--remaining_tiles == 0) a.stop(), b.stop();
  }
};

// A warp's operands for one MMA_K step.
struct Fragments {
  Register a[ReaderA::LOADS][4];
  Register b[ReaderB::LOADS][4];  // each load supplies two instructions
};

__device__ inline void multiply_accumulate(Accumulators& accumulators, Fragments& fragments) {
#pragma unroll
  for (int word = 0; word < 4; ++word) {
#pragma unroll
    for (auto& a : fragments.a) round_if_tf32(a[word]);
#pragma unroll
    for (auto& b : fragments.b) round_if_tf32(b[word]);
  }
#pragma unroll
  for (int j = 0; j < MMAS_N; ++j) {
#pragma unroll
    for (int step = 0; step < MMAS_M; ++step) {
      // Serpentine order, so that consecutive instructions share an operand in the reuse cache.
      const int i = j % 2 ? MMAS_M - 1 - step : step;
      mma(accumulators[i][j], fragments.a[i], &fragments.b[j / 2][j % 2 * 2]);
    }
  }
}

__device__ inline void run_main_loop(Accumulators& accumulators, const GemmArguments& arguments,
                                     const TileOrigin& tile, int warp_row, int warp_column,
                                     StageCursor stage) {
  const int tile_count = ceil_div(arguments.k, BLOCK_K);
  Loader loader(get_operand_a(arguments, tile.batch).slice_from(tile.row, 0),
                get_operand_b(arguments, tile.batch).slice_from(tile.column, 0), tile_count, stage);
#pragma unroll
  for (int stage_index = 1; stage_index < STAGES - 1; ++stage_index) loader.copy();

  const ReaderA reader_a(warp_row);
  const ReaderB reader_b(warp_column);
  Fragments fragments[2];
  const auto load_fragments = [&](int k_step) {
    reader_a.load(fragments[k_step % 2].a, stage.get_a_address(), k_step);
    reader_b.load(fragments[k_step % 2].b, stage.get_b_address(), k_step);
  };
  const auto wait_for_tile = [] {
    wait_for_copies<STAGES - 2>();
    __syncthreads();
  };

  wait_for_tile();
  load_fragments(0);
#pragma unroll 1
  for (int remaining_tiles = tile_count; remaining_tiles > 0; --remaining_tiles) {
#pragma unroll
    for (int k_step = 0; k_step < K_STEPS - 1; ++k_step) {
      load_fragments(k_step + 1);
      loader.copy<K_STEPS - 1>(k_step);
      multiply_accumulate(accumulators, fragments[k_step % 2]);
    }
    wait_for_tile();
    stage.advance();
    load_fragments(0);
    multiply_accumulate(accumulators, fragments[1]);
  }

  // The epilogue reuses the stages, which the last copies are still filling with zeros.
  wait_for_copies<0>();
  __syncthreads();
}

__device__ inline void run_epilogue(const Accumulators& accumulators, const GemmArguments& arguments,
                                    Subtile<WARP_N>& subtile, int batch, int row, int column) {
  const GemmEpilogueOp epilogue_op(arguments);
  const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
  for (int i = 0; i < MMAS_M; ++i) {
#pragma unroll
    for (int j = 0; j < MMAS_N; ++j)
#pragma unroll
      for (int half = 0; half < 2; ++half)
        reinterpret_cast<AccumulatorPair&>(
            subtile.accumulators[8 * half + lane / 4][j * MMA_N + lane % 4 * 2]) = accumulators[i][j][half];
    subtile.store(arguments, epilogue_op, batch, row + i * MMA_M, column);
  }
}

LAUNCH_SHAPE(mma_sync, THREADS, sizeof(SharedMemory))

extern "C" __global__ void __launch_bounds__(THREADS, 1) mma_sync(const GemmArguments arguments) {
  extern __shared__ SharedMemory shared[];
  const int warp = threadIdx.x / WARP_SIZE;
  const int warp_row = warp / WARPS_N * WARP_M, warp_column = warp % WARPS_N * WARP_N;
  const TileOrigin tile = get_tile_origin<BLOCK_M, BLOCK_N>(arguments.m, arguments.n);
  if (threadIdx.x == 0) shared->tile = tile;

  Accumulators accumulators = {};
  const StageCursor first_stage = {get_shared_address(shared->stages)};
  run_main_loop(accumulators, select_k_split(arguments, tile.batch), tile, warp_row, warp_column,
                first_stage);
  const auto [batch, row, column] = shared->tile;
  run_epilogue(accumulators, arguments, shared->subtiles[warp], batch, row + warp_row, column + warp_column);
}
