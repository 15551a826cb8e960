// A register-tiled GEMM on the FMA units, for any type, strides and alignment. It accumulates in `Scalar`
// with one FMA per term, so subnormals, infinities and NaN follow IEEE arithmetic.
//
// THREADS_MN x THREADS_MN threads compute a BLOCK_MN x BLOCK_MN tile of C. For each k, a thread reads
// THREAD_MN values each of A and B from shared memory and accumulates their outer product. K advances by
// BLOCK_K through two stages, with one barrier per step, while the next tiles are prefetched into registers.
#include "gemm/ladder/k_split.cuh"
#include "gemm/ladder/tile_order.cuh"

constexpr int THREADS = THREADS_MN * THREADS_MN, THREAD_MN = BLOCK_MN / THREADS_MN;
// On sm_120, the large tile spills registers with vector stores or a fully unrolled step.
constexpr bool IS_REGISTER_LIMITED = BLOCK_MN >= 128 && __CUDA_ARCH__ >= 1200;
constexpr int MAX_UNROLLED_K = IS_REGISTER_LIMITED ? 2 : 16;
constexpr int UNROLLED_K = BLOCK_K < MAX_UNROLLED_K ? BLOCK_K : MAX_UNROLLED_K;

// Rows and columns are assigned to threads round-robin in vectors of up to 16 bytes, so that each vector is
// one load and adjacent threads use different banks.
constexpr int VECTOR_LENGTH = THREAD_MN * sizeof(Scalar) < 16 ? THREAD_MN : 16 / sizeof(Scalar);
static_assert(BLOCK_MN % (THREADS_MN * VECTOR_LENGTH) == 0, "vectors must cover the tile");

__device__ constexpr int get_tile_index(int thread, int i) {
  return (i / VECTOR_LENGTH * THREADS_MN + thread) * VECTOR_LENGTH + i % VECTOR_LENGTH;
}

// A BLOCK_K x BLOCK_MN tile of an operand, where MN is M for A and N for B.
struct alignas(16) SharedTile {
  Scalar values[BLOCK_K][BLOCK_MN + VECTOR_LENGTH];  // padded against bank conflicts in K-major stores

  __device__ void load_fragment(Scalar (&fragment)[THREAD_MN], int k, int thread) const {
#pragma unroll
    for (int i = 0; i < THREAD_MN; i += VECTOR_LENGTH) {
      const auto vector =
          reinterpret_cast<const Vector<Scalar, VECTOR_LENGTH>&>(values[k][get_tile_index(thread, i)]);
#pragma unroll
      for (int j = 0; j < VECTOR_LENGTH; ++j) fragment[i + j] = vector.elements[j];
    }
  }
};

// Copies one thread's elements of an operand's tiles to shared memory. K_MAJOR selects the axis along which
// adjacent threads read, so that their loads coalesce. It affects only speed.
template <bool K_MAJOR>
class Loader {
  static constexpr int PASSES = BLOCK_MN * BLOCK_K / THREADS;
  // The extent that the block's threads cover in one pass.
  static constexpr int PASS_K = K_MAJOR ? (BLOCK_K < WARP_SIZE ? BLOCK_K : WARP_SIZE) : THREADS / BLOCK_MN;
  static constexpr int PASS_MN = THREADS / PASS_K;
  static_assert(PASS_MN * PASS_K == THREADS && BLOCK_MN % PASS_MN == 0 && BLOCK_K % PASS_K == 0,
                "passes must cover the tile");

  __device__ static constexpr int get_mn_offset(int pass) { return pass / (BLOCK_K / PASS_K) * PASS_MN; }
  __device__ static constexpr int get_k_offset(int pass) { return pass % (BLOCK_K / PASS_K) * PASS_K; }

  const int mn = K_MAJOR ? threadIdx.x / PASS_K : threadIdx.x % PASS_MN;
  const int k = K_MAJOR ? threadIdx.x % PASS_K : threadIdx.x / PASS_MN;
  const Input* source;
  const int64_t mn_stride, k_stride;
  const int mn_remaining;
  Input fetched[PASSES];

 public:
  __device__ Loader(const Input* tile, int64_t mn_stride, int64_t k_stride, int mn_remaining)
      : source(tile + mn * mn_stride + k * k_stride), mn_stride(mn_stride), k_stride(k_stride),
        mn_remaining(mn_remaining - mn) {}

  // Loads the next tile into registers, with zeros for out-of-bounds elements.
  __device__ void fetch_tile(int k_remaining) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const bool is_in_bounds = get_mn_offset(pass) < mn_remaining && k + get_k_offset(pass) < k_remaining;
      fetched[pass] =
          is_in_bounds ? source[get_mn_offset(pass) * mn_stride + get_k_offset(pass) * k_stride] : Input{};
    }
    source += BLOCK_K * k_stride;
  }

  __device__ void store_tile(SharedTile& tile) const {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass)
      tile.values[k + get_k_offset(pass)][mn + get_mn_offset(pass)] = convert<Scalar>(fetched[pass]);
  }
};

struct Stage {
  SharedTile a, b;
};

using Accumulators = Scalar[THREAD_MN][THREAD_MN];

__device__ inline void multiply_accumulate(Accumulators& accumulators, const Stage& stage, int first_k,
                                           int thread_m, int thread_n) {
#pragma unroll
  for (int step = 0; step < UNROLLED_K; ++step) {
    Scalar a[THREAD_MN], b[THREAD_MN];
    stage.a.load_fragment(a, first_k + step, thread_m);
    stage.b.load_fragment(b, first_k + step, thread_n);
#pragma unroll
    for (int i = 0; i < THREAD_MN; ++i)
#pragma unroll
      for (int j = 0; j < THREAD_MN; ++j) accumulators[i][j] += a[i] * b[j];
  }
}

// Uses a single store if the elements are in bounds, contiguous and aligned in C.
__device__ inline void store_vector(const GemmArguments& arguments, const GemmEpilogueOp& epilogue_op, int batch,
                                    int row, int column, const Scalar* accumulators) {
  using Outputs = Vector<Output, VECTOR_LENGTH>;
  Outputs* destination = reinterpret_cast<Outputs*>(arguments.c.at(batch, row, column));
  const bool is_contiguous =
      row < arguments.m && column <= arguments.n - VECTOR_LENGTH && arguments.c.column_stride == 1;
  if (!IS_REGISTER_LIMITED && is_contiguous && reinterpret_cast<uint64_t>(destination) % sizeof(Outputs) == 0) {
    Outputs outputs = {};
    epilogue_op.load_old_values(outputs, destination);
#pragma unroll
    for (int j = 0; j < VECTOR_LENGTH; ++j)
      outputs.elements[j] = epilogue_op.apply(accumulators[j], &outputs.elements[j]);
    *destination = outputs;
  } else {
#pragma unroll
    for (int j = 0; j < VECTOR_LENGTH; ++j)
      epilogue_op.store(arguments, batch, row, column + j, accumulators[j]);
  }
}

LAUNCH_SHAPE(simt, THREADS, 2 * sizeof(Stage))

extern "C" __global__ void __launch_bounds__(THREADS, 2) simt(const GemmArguments unsplit_arguments) {
  extern __shared__ Stage stages[];
  // A warp is 4 x 8 threads: a nearly square arrangement minimises the distinct values that it reads.
  constexpr int WARPS_N = THREADS_MN / 8;
  const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
  const int thread_m = warp / WARPS_N * 4 + lane / 8, thread_n = warp % WARPS_N * 8 + lane % 8;

  const auto [batch, row, column] =
      get_tile_origin<BLOCK_MN, BLOCK_MN>(unsplit_arguments.m, unsplit_arguments.n);
  const GemmArguments arguments = select_k_split(unsplit_arguments, batch);
  const auto &a = arguments.a, &b = arguments.b;
  Loader<A_K_MAJOR> loader_a(a.at(batch, row, 0), a.row_stride, a.column_stride, arguments.m - row);
  Loader<B_K_MAJOR> loader_b(b.at(batch, 0, column), b.column_stride, b.row_stride, arguments.n - column);

  Accumulators accumulators = {};
  loader_a.fetch_tile(arguments.k);
  loader_b.fetch_tile(arguments.k);
  for (int k_remaining = arguments.k, stage = 0; k_remaining > 0; k_remaining -= BLOCK_K, stage ^= 1) {
    loader_a.store_tile(stages[stage].a);
    loader_b.store_tile(stages[stage].b);
    __syncthreads();
    loader_a.fetch_tile(k_remaining - BLOCK_K);
    loader_b.fetch_tile(k_remaining - BLOCK_K);
    multiply_accumulate(accumulators, stages[stage], 0, thread_m, thread_n);
    // The rest of a long step is not unrolled, so it stops at the end of K and a small GEMM fetches less
    // code.
#pragma unroll 1
    for (int k = UNROLLED_K; k < min(k_remaining, BLOCK_K); k += UNROLLED_K)
      multiply_accumulate(accumulators, stages[stage], k, thread_m, thread_n);
  }

  const GemmEpilogueOp epilogue_op(arguments);
#pragma unroll
  for (int i = 0; i < THREAD_MN; ++i)
#pragma unroll
    for (int j = 0; j < THREAD_MN; j += VECTOR_LENGTH)
      store_vector(arguments, epilogue_op, batch, row + get_tile_index(thread_m, i),
                   column + get_tile_index(thread_n, j), &accumulators[i][j]);
}
