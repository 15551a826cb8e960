// An operand's shared-memory tile in mma_sync.cu: its layout, its writer and its readers.
//
// Lines have the same orientation as in global memory, in 16-byte chunks without padding. ldmatrix reads the
// same chunk of eight lines at once, which would cause bank conflicts. The swizzle avoids them: a chunk's
// position in its line is its index XOR some bits of the line index.
#pragma once

#include "gemm/ladder/instructions.cuh"
#include "gemm/ladder/operand.cuh"

template <int BLOCK_MN, bool IS_K_MAJOR>
struct alignas(128) SwizzledTile {
  static constexpr bool K_MAJOR = IS_K_MAJOR;
  // ldmatrix would split FP64 values between lanes, and transposes only 16-bit values.
  static constexpr bool SUPPORTS_LDMATRIX = K_MAJOR ? !IS_FP64 : sizeof(Input) == 2;
  static constexpr int LINES = K_MAJOR ? BLOCK_MN : BLOCK_K;
  static constexpr int LINE_CHUNKS = (K_MAJOR ? BLOCK_K : BLOCK_MN) / CHUNK_ELEMENTS;
  static constexpr int LINE_BYTES = LINE_CHUNKS * CHUNK_BYTES;
  static_assert(LINE_CHUNKS == 4 || LINE_CHUNKS % 8 == 0, "the swizzle needs lines of 64 or 128n bytes");

  uint8_t bytes[LINES * LINE_BYTES];

  __device__ static constexpr uint32_t compute_swizzle(uint32_t line) {
    if (!SUPPORTS_LDMATRIX) return line % 4 * 2;  // scalar loads read two chunks of each of four lines
    return LINE_CHUNKS == 4 ? line / 2 % 4 : line % 8;  // two lines of 64 bytes span the banks
  }

  __device__ static uint32_t get_offset(uint32_t line, uint32_t chunk) {
    return line * LINE_BYTES + (chunk ^ compute_swizzle(line)) * CHUNK_BYTES;
  }
};

// Copies one thread's chunks of an operand into tiles: the same chunk of every LINES_PER_PASS-th line.
template <class Tile, int THREADS>
class TileWriter {
  static constexpr int LINES_PER_PASS = THREADS / Tile::LINE_CHUNKS;
  static_assert(Tile::compute_swizzle(LINES_PER_PASS) == 0,
                "all of a thread's chunks must have the same swizzle");
  static_assert(Tile::LINES % LINES_PER_PASS == 0, "passes must cover the tile");

  const Input* source;
  int64_t line_stride;
  uint32_t offset;
  int line_count;  // lines of the operand, starting at this thread's first
  int bytes;       // in-bounds bytes of this thread's chunk

 public:
  static constexpr int PASSES = Tile::LINES / LINES_PER_PASS;

  // For the first tile of `operand`, which may be partial on both axes.
  __device__ explicit TileWriter(const Operand<Tile::K_MAJOR>& operand) : line_stride(operand.line_stride) {
    const int line = threadIdx.x / Tile::LINE_CHUNKS, chunk = threadIdx.x % Tile::LINE_CHUNKS;
    source = operand.at(line, chunk * CHUNK_ELEMENTS);
    offset = Tile::get_offset(line, chunk);
    line_count = operand.line_count - line;
    bytes = max(0, min(operand.line_length - chunk * CHUNK_ELEMENTS, CHUNK_ELEMENTS)) * sizeof(Input);
  }

  // For a sequence of tiles that are full along K, so that only MN needs a bounds check.
  __device__ static TileWriter make_for_full_tiles(const Operand<Tile::K_MAJOR>& operand) {
    TileWriter writer(operand);
    if constexpr (Tile::K_MAJOR) writer.bytes = CHUNK_BYTES;
    else writer.line_count = Tile::LINES;
    return writer;
  }

  // Starts copying slice `slice_index` of SLICE_COUNT. Out-of-bounds elements become zeros.
  template <int SLICE_COUNT = 1>
  __device__ void copy(uint32_t tile_address, int slice_index = 0) const {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const int line = pass * LINES_PER_PASS;
      if (pass * SLICE_COUNT / PASSES != slice_index) continue;
      copy_async(tile_address + offset + line * Tile::LINE_BYTES, source + line * line_stride,
                 line < line_count ? bytes : 0);
    }
  }

  __device__ void advance() { source += Tile::K_MAJOR ? BLOCK_K : BLOCK_K * line_stride; }

  // Makes subsequent copies read nothing.
  __device__ void stop() { line_count = 0; }
};

// Loads one lane's fragments of a warp's WARP_MN rows of A or columns of B, 16 x MMA_K at a time. Each load
// is 2 x 2 matrices. mma expects the MN half to vary fastest for A, and the K half for B.
template <class Tile, int WARP_MN, bool IS_A>
class MatrixReader {
  static_assert((WARP_MN & (WARP_MN - 1)) == 0 && (BLOCK_K & (BLOCK_K - 1)) == 0,
                "stepping through chunks by XOR needs powers of two");

  uint32_t offset;

 public:
  static constexpr int LOADS = WARP_MN / 16;

  __device__ explicit MatrixReader(int warp_mn) {
    const int lane = threadIdx.x % WARP_SIZE, matrix = lane / 8;
    const int mn = warp_mn + 8 * (IS_A ? matrix % 2 : matrix / 2), k_half = IS_A ? matrix / 2 : matrix % 2;
    if constexpr (Tile::K_MAJOR) offset = Tile::get_offset(mn + lane % 8, k_half);
    else offset = Tile::get_offset(8 * k_half + lane % 8, mn / 8);
  }

  __device__ void load(uint32_t (&words)[LOADS][4], uint32_t tile_address, int k_step) const {
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      // `chunk_count` has only bits that are clear in the lane's first chunk index. Adding it is therefore an
      // XOR, which commutes with the swizzle.
      const int line_count = 16 * (Tile::K_MAJOR ? i : k_step),
                chunk_count = 2 * (Tile::K_MAJOR ? k_step : i);
      const uint32_t address =
          tile_address + (offset ^ chunk_count * CHUNK_BYTES) + line_count * Tile::LINE_BYTES;
      load_matrices<!Tile::K_MAJOR>(words[i], address);
    }
  }
};

// Like MatrixReader, with one scalar load of a TF32 or FP64 value for each 8 (MN) x 4 (K) matrix.
template <class Tile, int WARP_MN, bool IS_A>
class ElementReader {
  static_assert(sizeof(Input) >= 4 && Tile::LINE_BYTES % 128 == 0,
                "requires 32- or 64-bit elements and lines of 128n bytes");

  uint32_t offset;

 public:
  static constexpr int LOADS = WARP_MN / 16;

  __device__ explicit ElementReader(int warp_mn) {
    const int lane = threadIdx.x % WARP_SIZE, mn = warp_mn + lane / 4, k = lane % 4;
    const int line = Tile::K_MAJOR ? mn : k, position = Tile::K_MAJOR ? k : mn;
    offset = Tile::get_offset(line, position / CHUNK_ELEMENTS) + position % CHUNK_ELEMENTS * sizeof(Input);
  }

  __device__ void load(Register (&values)[LOADS][4], uint32_t tile_address, int k_step) const {
#pragma unroll
    for (int i = 0; i < LOADS; ++i)
#pragma unroll
      for (int matrix = 0; matrix < 4; ++matrix) {
        const int mn = 16 * i + 8 * (IS_A ? matrix % 2 : matrix / 2);
        const int k = MMA_K * k_step + 4 * (IS_A ? matrix / 2 : matrix % 2);
        const int line_count = Tile::K_MAJOR ? mn : k, bytes = (Tile::K_MAJOR ? k : mn) * sizeof(Input);
        // The swizzle affects only offsets below 128 bytes. The rest is an immediate and needs no register.
        const int unswizzled_offset = bytes / 128 * 128 + line_count * Tile::LINE_BYTES;
        load_shared(values[i][matrix], tile_address + (offset ^ bytes % 128) + unswizzled_offset);
      }
  }
};

template <class Tile, int WARP_MN, bool IS_A>
using TileReader = Conditional<Tile::SUPPORTS_LDMATRIX, MatrixReader<Tile, WARP_MN, IS_A>,
                               ElementReader<Tile, WARP_MN, IS_A>>;
