// The 16×16 tiles of "Accelerating Reduction and Scan Using Tensor Core Units" (Dakkak et al., ICS 2019),
// and their partition among warps. A segment consists of complete tiles, and x is aligned to 32 bytes.
//
// PACKED      a tile is 256 consecutive values, and a group of tiles is one segment. Otherwise each row of a
//             tile has 16 values of a different segment, and a group is those 16 segments.
// COOPERATE   a block shares a group, and warp w processes tiles w, w + WARPS, ... Otherwise each warp
//             processes GROUPS groups.
// INTERLEAVE  a warp's 16 segments have a stride of WARPS, so that a block reads adjacent segments.
// SEGMENT     the segment length if a group is a single tile, and otherwise 0.
// WMMA        uses the portable interface instead of mma.sync and its documented layout.
#pragma once

#include "reductions/params.cuh"

constexpr int THREADS = WARPS * WARP_SIZE;
constexpr int TILE_SIZE = 16;
static_assert(WARPS <= TILE_SIZE, "each warp's partial sums need a column of one tile");
static_assert(!COOPERATE || GROUPS == 1, "COOPERATE requires GROUPS == 1");

// An FP32 tile in the accumulator layout of mma.sync. Entries 2i and 2i + 1 are adjacent in a row.
struct Tile {
  static constexpr int ENTRIES = TILE_SIZE * TILE_SIZE / WARP_SIZE;
  float entries[ENTRIES];

  __device__ static int get_row(int i) { return get_lane_index() / 4 + i / 2 % 2 * 8; }
  __device__ static int get_column(int i) { return get_lane_index() % 4 * 2 + i % 2 + i / 4 * 8; }

  template <class GetEntry>
  __device__ static Tile generate(GetEntry get_entry) {
    Tile tile;
#pragma unroll
    for (int i = 0; i < ENTRIES; ++i) tile.entries[i] = get_entry(get_row(i), get_column(i));
    return tile;
  }

  __device__ void operator+=(const Tile& other) {
#pragma unroll
    for (int i = 0; i < ENTRIES; ++i) entries[i] += other.entries[i];
  }
};

#if WMMA
#include "reductions/paper/wmma.cuh"
#else
#include "reductions/paper/mma_sync.cuh"
#endif

// Returns the operand with ones where `is_one(row, column)` is true, and zeros elsewhere.
template <class Operand, class IsOne>
__device__ inline Operand make_indicator(IsOne is_one) {
  return Operand(Tile::generate(is_one));
}

// Multiplies partial sums by an indicator matrix. Three bf16 terms represent any FP32 value exactly, whereas
// one fp16 operand would lose both range and precision.
__device__ inline Tile multiply_split(Tile sums, const OperandB<__nv_bfloat16>& indicator) {
  Accumulator product;
#pragma unroll
  for (int term = 0; term < 3; ++term) {
    Tile leading;
#pragma unroll
    for (int i = 0; i < Tile::ENTRIES; ++i) {
      leading.entries[i] = __uint_as_float(__float_as_uint(sums.entries[i]) & 0xffff0000);
      sums.entries[i] -= leading.entries[i];
    }
    product.add_product(OperandA<__nv_bfloat16>(leading), indicator);
  }
  return product.to_tile();
}

// Returns Z, whose column w is column 0 of warp w's tile. Every thread of the block calls this.
__device__ inline Tile gather_columns(const Tile& warp_tile) {
  __shared__ float z[WARPS][TILE_SIZE];
#pragma unroll
  for (int i = 0; i < Tile::ENTRIES; ++i)
    if (Tile::get_column(i) == 0) z[get_warp_index()][Tile::get_row(i)] = warp_tile.entries[i];
  __syncthreads();
  const Tile gathered =
      Tile::generate([](int row, int column) { return column < WARPS ? z[column][row] : 0; });
  __syncthreads();  // before the next iteration overwrites z
  return gathered;
}

// The tiles of this warp's group `index`. Elements past the end of x read as zero.
struct TileGroup {
  static constexpr int TILE_STEP = PACKED ? TILE_SIZE * TILE_SIZE : TILE_SIZE;
  static constexpr int SEGMENT_STEP = INTERLEAVE ? WARPS : 1;
  static constexpr int WARPS_PER_GROUP = COOPERATE ? WARPS : 1;

  const Input* x;
  int64_t element_count, segment_length, first_segment;

  template <class Output>
  __device__ TileGroup(const BasicSegmentParams<Output>& params, int index)
      : x(params.x),
        element_count(params.element_count),
        segment_length(SEGMENT ? SEGMENT : params.segment_length) {
    const int64_t batch = int64_t(blockIdx.x) * GROUPS + index;
    const int64_t group = COOPERATE ? batch : batch * WARPS + get_warp_index();
    first_segment =
        PACKED ? group : INTERLEAVE ? batch * WARPS * TILE_SIZE + get_warp_index() : group * TILE_SIZE;
  }

  __device__ static int get_first_tile() { return COOPERATE ? get_warp_index() : 0; }
  __device__ int get_tile_count() const { return segment_length / TILE_STEP; }
  __device__ int get_row_stride() const { return PACKED ? TILE_SIZE : SEGMENT_STEP * segment_length; }

  __device__ int64_t get_index(int tile, int row, int column) const {
    return first_segment * segment_length + int64_t(tile) * TILE_STEP + int64_t(row) * get_row_stride() +
           column;
  }

  __device__ bool contains(int tile, int row, int column) const {
    return tile < get_tile_count() && get_index(tile, row, column) < element_count;
  }

  template <class Operand>
  __device__ Operand load(int tile) const {
    if (contains(tile, TILE_SIZE - 1, TILE_SIZE - 1))
      return Operand(x + get_index(tile, 0, 0), get_row_stride());
    return Operand(Tile::generate([&](int row, int column) {
      return contains(tile, row, column) ? float(x[get_index(tile, row, column)]) : 0;
    }));
  }
};
