// A memory-bound batch of small 16-bit GEMMs. SIZE_M, SIZE_N and SIZE_K are compile-time constants, and each
// operand's matrices are contiguous, without padding.
//
// A block computes MATRICES_PER_BLOCK batch entries. They are one contiguous range of each operand, which is
// copied between global and shared memory in 16-byte vectors. Each warp computes output tiles with mma.sync.
// Many blocks share an SM, so the loads of one overlap the computation of others.
// IS_ALIGNED means that all three addresses are multiples of 16. Unaligned lines are read element by element,
// unless their length causes bank conflicts: such lines are realigned for ldmatrix.
#include "common/unaligned.cuh"
#include "gemm/ladder/instructions.cuh"

constexpr int THREADS = WARPS * WARP_SIZE;
constexpr int RESIDENT_THREADS = 768;  // per SM, which leaves each thread 80 registers
constexpr int round_up(int value, int multiple) { return ceil_div(value, multiple) * multiple; }
// The warp tile: at most 32 x 32, and dividing the matrix as evenly as possible.
constexpr int TILES_M = ceil_div(SIZE_M, 32), WARP_M = round_up(ceil_div(SIZE_M, TILES_M), MMA_M);
constexpr int TILES_N = ceil_div(SIZE_N, 32), WARP_N = round_up(ceil_div(SIZE_N, TILES_N), MMA_N);

// A block's range of one operand: matrices of LINES lines of LENGTH elements. Tiles extend PADDING_LINES past
// the end. Values there, or past the end of a line, are masked or never stored.
// With REALIGNS, lines are shifted while loading, so that each starts on a vector boundary in shared memory.
template <class T, int LINES, int LENGTH, int PADDING_LINES, bool REALIGNS>
struct MatrixRange {
  static constexpr int VECTOR_LENGTH = 16 / sizeof(T), ELEMENTS = LINES * LENGTH,
                       LINE_VECTORS = ceil_div(LENGTH, VECTOR_LENGTH);
  static constexpr bool IS_SOURCE_ALIGNED = IS_ALIGNED && LENGTH % VECTOR_LENGTH == 0;
  static constexpr bool HAS_ALIGNED_LINES = IS_SOURCE_ALIGNED || REALIGNS;
  // A pitch of an odd number of vectors avoids bank conflicts.
  static constexpr int PITCH = HAS_ALIGNED_LINES ? (LINE_VECTORS | 1) * VECTOR_LENGTH : LENGTH;

  // The range has the same offset in `values` as in its first 16-byte vector of global memory.
  alignas(16) T values[round_up((MATRICES_PER_BLOCK * LINES + PADDING_LINES) * PITCH + 64 + VECTOR_LENGTH,
                                VECTOR_LENGTH)];

  __device__ static int get_shift(const T* global) {
    return HAS_ALIGNED_LINES ? 0 : uint64_t(global) % 16 / sizeof(T);
  }

  __device__ T* get_matrix(const T* global, int index) {
    return values + get_shift(global) + index * LINES * PITCH;
  }

  // Calls `visit_vector(shared, global)` for each full vector, and `visit_element` for the other elements.
  template <class Global, class VectorVisitor, class ElementVisitor>
  __device__ void for_each_chunk(Global* global, int matrix_count, VectorVisitor visit_vector,
                                 ElementVisitor visit_element) {
    const int first = get_shift(global), end = first + matrix_count * ELEMENTS;
    global -= first;
#pragma unroll
    for (int step = 0; step < MATRICES_PER_BLOCK * ELEMENTS + (HAS_ALIGNED_LINES ? 0 : VECTOR_LENGTH);
         step += THREADS * VECTOR_LENGTH) {
      const uint32_t offset = step + threadIdx.x * VECTOR_LENGTH;
      if (offset >= first && offset + VECTOR_LENGTH <= end)
        visit_vector(values + offset + offset / LENGTH * (PITCH - LENGTH), global + offset);
    }
    if constexpr (!HAS_ALIGNED_LINES) {
      const int head_end = min(round_up(first, VECTOR_LENGTH), end),
                tail = max(end / VECTOR_LENGTH * VECTOR_LENGTH, head_end);
      const int offset =
          threadIdx.x < VECTOR_LENGTH ? first + threadIdx.x : tail + threadIdx.x - VECTOR_LENGTH;
      if (offset < (threadIdx.x < VECTOR_LENGTH ? head_end : end))
        visit_element(values + offset, global + offset);
    }
  }

  // The operand has `count_before` matrices before `global`, and `count_after` starting at it.
  __device__ void start_loading(const T* global, int matrix_count, int64_t count_before,
                                int64_t count_after) {
    if constexpr (REALIGNS && !IS_SOURCE_ALIGNED) {
      constexpr int STEPS = ceil_div(MATRICES_PER_BLOCK * LINES * LINE_VECTORS, THREADS),
                    UNROLL = STEPS < 4 ? STEPS : 4;
#pragma unroll 1
      for (uint32_t first = threadIdx.x; first < STEPS * THREADS; first += UNROLL * THREADS) {
        UnalignedVector vectors[UNROLL];
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) {
          const uint32_t vector = min(first + i * THREADS, matrix_count * LINES * LINE_VECTORS - 1);
          const int offset = vector / LINE_VECTORS * LENGTH + vector % LINE_VECTORS * VECTOR_LENGTH;
          vectors[i].load(global + offset, count_before * ELEMENTS + offset, count_after * ELEMENTS - offset);
        }
#pragma unroll
        for (int i = 0; i < UNROLL; ++i)
          if (const uint32_t vector = first + i * THREADS; vector < MATRICES_PER_BLOCK * LINES * LINE_VECTORS)
            *reinterpret_cast<uint4*>(values + vector / LINE_VECTORS * PITCH +
                                      vector % LINE_VECTORS * VECTOR_LENGTH) = vectors[i].get_value();
      }
    } else {
      for_each_chunk(
          global, matrix_count,
          [](T* destination, const T* source) { copy_async(get_shared_address(destination), source, 16); },
          [](T* destination, const T* source) { *destination = *source; });
    }
  }

  __device__ void store(T* global, int matrix_count) {
    for_each_chunk(
        global, matrix_count,
        [](T* source, T* destination) {
          *reinterpret_cast<uint4*>(destination) = *reinterpret_cast<uint4*>(source);
        },
        [](T* source, T* destination) { *destination = *source; });
  }
};

// Whether lines of `length` start within two words of the same bank and are long enough to realign cheaply.
constexpr bool has_bank_conflicts(int length) {
  return length >= 28 && (length % 32 <= 4 || length % 32 >= 28);
}

// EXTENT rows of A or columns of B, which the warp tiles round up to TILED_EXTENT.
template <int EXTENT, int TILED_EXTENT, bool IS_K_MAJOR>
struct Operand : MatrixRange<uint16_t, IS_K_MAJOR ? EXTENT : SIZE_K, IS_K_MAJOR ? SIZE_K : EXTENT,
                             IS_K_MAJOR ? TILED_EXTENT - EXTENT : round_up(SIZE_K, 8) - SIZE_K,
                             has_bank_conflicts(IS_K_MAJOR ? SIZE_K : EXTENT)> {
  // Returns a lane's word of an 8 x 8 matrix: row or column lane / 4, at k = 2 * (lane % 4) and k + 1.
  __device__ static uint32_t load_word(const uint16_t* matrix, int start, int first_k) {
    if (first_k >= SIZE_K || (TILED_EXTENT - EXTENT >= 8 && start >= EXTENT)) return 0;
    constexpr int STEP = IS_K_MAJOR ? Operand::PITCH : 1, K_STEP = IS_K_MAJOR ? 1 : Operand::PITCH;
    const int lane = threadIdx.x % WARP_SIZE, k = first_k + lane % 4 * 2;
    const uint16_t* lane_address = matrix + (start + lane / 4) * STEP + k * K_STEP;
    uint32_t word;
    if constexpr (Operand::HAS_ALIGNED_LINES)
      word = load_matrix<!IS_K_MAJOR>(
          get_shared_address(matrix + start * STEP + first_k * K_STEP + lane % 8 * Operand::PITCH));
    else if constexpr (IS_ALIGNED && IS_K_MAJOR && SIZE_K % 2 == 0)
      word = *reinterpret_cast<const uint32_t*>(lane_address);
    else word = lane_address[0] | lane_address[K_STEP] << 16;
    if (first_k + 8 > SIZE_K) word &= k + 1 < SIZE_K ? 0xffffffff : k < SIZE_K ? 0xffff : 0;
    return word;
  }
};

struct SharedMemory {
  Operand<SIZE_M, TILES_M * WARP_M, A_K_MAJOR> a;
  Operand<SIZE_N, TILES_N * WARP_N, B_K_MAJOR> b;
  MatrixRange<Output, SIZE_M, SIZE_N, 0, false> c;
};

LAUNCH_SHAPE(tiny_batch, THREADS, sizeof(SharedMemory))
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_THREADS / THREADS)
    tiny_batch(const __grid_constant__ GemmArguments gemm) {
  extern __shared__ __align__(16) uint8_t memory[];
  SharedMemory& shared = *reinterpret_cast<SharedMemory*>(memory);
  const int64_t first = int64_t(blockIdx.x) * MATRICES_PER_BLOCK;
  const int matrix_count = min(int64_t(MATRICES_PER_BLOCK), gemm.batch - first);
  const int lane = threadIdx.x % WARP_SIZE;
  const uint16_t* a = reinterpret_cast<const uint16_t*>(gemm.a.data) + first * (SIZE_M * SIZE_K);
  const uint16_t* b = reinterpret_cast<const uint16_t*>(gemm.b.data) + first * (SIZE_K * SIZE_N);
  Output* c = gemm.c.data + first * (SIZE_M * SIZE_N);

  shared.a.start_loading(a, matrix_count, first, gemm.batch - first);
  shared.b.start_loading(b, matrix_count, first, gemm.batch - first);
  commit_copies();
  const GemmEpilogueOp epilogue_op(gemm);
  wait_for_copies<0>();
  __syncthreads();

#pragma unroll(WARP_M * WARP_N * SIZE_K <= 16 * 16 * 16 ? 2 : 1)
  for (uint32_t tile = threadIdx.x / WARP_SIZE; tile < matrix_count * TILES_M * TILES_N; tile += WARPS) {
    const int index = tile / (TILES_M * TILES_N);
    const int row = tile / TILES_N % TILES_M * WARP_M, column = tile % TILES_N * WARP_N;
    const uint16_t *a_matrix = shared.a.get_matrix(a, index), *b_matrix = shared.b.get_matrix(b, index);
    MmaAccumulators accumulators[WARP_M / MMA_M][WARP_N / MMA_N] = {};
#pragma unroll
    for (int k = 0; k < SIZE_K; k += MMA_K) {
      uint32_t a_words[WARP_M / MMA_M][4];
#pragma unroll
      for (int i = 0; i < WARP_M / MMA_M * 4; ++i)
        a_words[i / 4][i % 4] =
            shared.a.load_word(a_matrix, row + i / 4 * MMA_M + i % 2 * 8, k + i / 2 % 2 * 8);
#pragma unroll
      for (int j = 0; j < WARP_N / MMA_N; ++j) {
        const uint32_t b_words[2] = {shared.b.load_word(b_matrix, column + j * MMA_N, k),
                                     shared.b.load_word(b_matrix, column + j * MMA_N, k + 8)};
#pragma unroll
        for (int i = 0; i < WARP_M / MMA_M; ++i) mma(accumulators[i][j], a_words[i], b_words);
      }
    }

#pragma unroll
    for (int i = 0; i < WARP_M / 8; ++i)
#pragma unroll
      for (int j = 0; j < WARP_N / MMA_N; ++j) {
        const int output_row = row + 8 * i + lane / 4, output_column = column + j * MMA_N + lane % 4 * 2;
        if (output_row >= SIZE_M || output_column >= SIZE_N) continue;
        const bool has_second = SIZE_N % 2 == 0 || output_column + 1 < SIZE_N;
        Vector<Output, 2> pair;
#pragma unroll
        for (int element = 0; element < 2; ++element) {
          const Scalar accumulator = accumulators[i / 2][j][i % 2].elements[element];
          const Output* old_value =
              c + (index * SIZE_M + output_row) * SIZE_N + output_column + (element && has_second);
          pair.elements[element] = epilogue_op.apply(accumulator, old_value, READS_C);
        }
        Output* destination = shared.c.get_matrix(c, index) + output_row * shared.c.PITCH + output_column;
        if constexpr (IS_ALIGNED && SIZE_N % 2 == 0) {
          *reinterpret_cast<Vector<Output, 2>*>(destination) = pair;
        } else {
          destination[0] = pair.elements[0];
          if (has_second) destination[1] = pair.elements[1];
        }
      }
  }
  __syncthreads();
  shared.c.store(c, matrix_count);
}
