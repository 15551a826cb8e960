// A warp's chunk of a scan: ROWS rows of one 16-byte vector per lane, kept in registers in the input type.
//
// A row is scanned in two steps. First each lane group scans its own values: one lane with additions, or with
// TENSOR_CORES a quad with a product by a triangular matrix of ones. Then shuffles propagate the groups'
// totals along the row, and the row's total to the next row. Every sum is FP32 until it is stored.
//
// Rows are aligned to 16 bytes in the output. With RAGGED, a chunk's valid range may begin and end inside a
// vector, and the input may have a different alignment.
#pragma once

#include "reductions/vectors.cuh"

constexpr int ROW_SIZE = WARP_SIZE * VECTOR_SIZE;
constexpr int CHUNK_SIZE = ROWS * ROW_SIZE;
static_assert(!TENSOR_CORES || ROWS % 2 == 0, "TENSOR_CORES requires an even ROWS");

using SegmentParams = BasicSegmentParams<Input>;
using LaneSums = float[VECTOR_SIZE];

// Bit i of `head_flags` is set if a segment begins at element i.
__device__ inline void scan_lane(const PackedVector& vector, uint32_t head_flags, LaneSums& sums) {
  sums[0] = vector[0];
#pragma unroll
  for (int i = 1; i < VECTOR_SIZE; ++i) sums[i] = head_flags >> i & 1 ? vector[i] : sums[i - 1] + vector[i];
}

// Computes X·U for two rows. U's rows and columns are permuted so that the vectors are operands as loaded,
// and each lane receives the sums of its own elements. `segment_length` is a power-of-two count of vectors.
__device__ inline void scan_quads(const PackedVector& upper, const PackedVector& lower, int segment_length,
                                  LaneSums (&sums)[2]) {
  // This lane holds the weights of `source_lane` in an even or an odd element of `target_lane`.
  const int source_lane = get_lane_index() % QUAD_SIZE, target_lane = get_lane_index() / (2 * QUAD_SIZE);
  const bool is_odd = get_lane_index() / QUAD_SIZE % 2;
  const int segment_lanes = segment_length / VECTOR_SIZE;
  const auto get_weights = [&](int source_word, int target_word) -> uint32_t {
    if (source_lane != target_lane)
      return source_lane < target_lane && source_lane / segment_lanes == target_lane / segment_lanes
                 ? TWO_ONES
                 : 0;
    return source_word > target_word ? 0 : source_word < target_word || is_odd ? TWO_ONES : ONE_AND_ZERO;
  };
#pragma unroll
  for (int word = 0; word < VECTOR_SIZE / 2; ++word) {
    float pairs[4] = {};
#pragma unroll
    for (int w = 0; w < 4; w += 2) {
      const uint32_t x[4] = {upper.words[w], lower.words[w], upper.words[w + 1], lower.words[w + 1]};
      mma<Input>(pairs, x, get_weights(w, word), get_weights(w + 1, word));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i / 2][2 * word + i % 2] = pairs[i];
  }
}

class Chunk {
 public:
  // Issues the loads. The chunk begins at x[start], and its elements [begin, end) are valid.
  __device__ Chunk(const SegmentParams& params, int64_t start, int begin, int end) {
    const int lane_offset = get_lane_index() * VECTOR_SIZE;
    const Input* x = params.x + (start + lane_offset);
    out = params.out + (start + lane_offset);
    valid_begin = begin - lane_offset, valid_end = end - lane_offset;
    const bool is_inside_x = start >= 0 && start + end + VECTOR_SIZE <= params.element_count;
    if (!RAGGED || (is_inside_x && get_misalignment(x) == 0)) load_vectors(x);
    else load_elements(x);
    keep_loads_batched();
  }

  __device__ float compute_total() const { return sum_vectors<TENSOR_CORES, WARP_SIZE>(rows); }

  // The compiler would keep the FP32 values of compute_total() live, in twice the registers. It cannot prove
  // that `zero` is 0, so after this it converts them again.
  __device__ void discard_converted_values(uint32_t zero) {
#pragma unroll
    for (int w = 0; w < 4 * ROWS; ++w) rows[w / 4].words[w % 4] ^= zero;
  }

  // `position` is the index of this lane's first element in its segment. `carry` is the sum of the first
  // segment's values before the chunk. Inf times a zero of U is NaN, so tensor cores scan only finite chunks.
  __device__ void scan(int segment_length, int position, float carry, bool is_finite) const {
    if constexpr (TENSOR_CORES)
      if (is_finite) return scan_rows<QUAD_SIZE>(segment_length, position, carry);
    scan_rows<1>(segment_length, position, carry);
  }

 private:
  using Bits = Conditional<sizeof(Input) == 2, uint16_t, uint32_t>;
  static constexpr int ELEMENT_BITS = 8 * sizeof(Input), ELEMENTS_PER_WORD = 32 / ELEMENT_BITS;

  PackedVector rows[ROWS];
  // These three are relative to this lane's first element, so that each row has a constant offset.
  Input* out;
  int valid_begin, valid_end;

  __device__ bool is_valid(int offset) const { return offset >= valid_begin && offset < valid_end; }

  // Zeroes the elements before `valid_begin`. Those from `valid_end` on affect no stored sum.
  __device__ void load_vectors(const Input* x) {
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      rows[r] = r * ROW_SIZE < valid_end ? PackedVector::load<false>(x + r * ROW_SIZE) : PackedVector{};
    if (RAGGED && get_lane_index() == 0) {
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        const int invalid_bits = max(valid_begin * ELEMENT_BITS - 32 * w, 0);
        rows[0].words[w] &= invalid_bits < 32 ? ~0u << invalid_bits : 0;
      }
    }
  }

  __device__ void load_elements(const Input* x) {
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      rows[r] = {};
#pragma unroll
      for (int i = 0; i < VECTOR_SIZE; ++i) {
        const int offset = r * ROW_SIZE + i;
        const uint32_t bits = is_valid(offset) ? load_input(reinterpret_cast<const Bits*>(x) + offset) : 0;
        rows[r].words[i / ELEMENTS_PER_WORD] |= bits << i % ELEMENTS_PER_WORD * ELEMENT_BITS;
      }
    }
  }

  __device__ void store_row(int row, const LaneSums& sums) const {
    const int offset = row * ROW_SIZE;
    if (offset >= valid_end) return;
    if (!RAGGED || (offset >= valid_begin && offset + VECTOR_SIZE <= valid_end)) {
      uint32_t words[4];
#pragma unroll
      for (int w = 0; w < 4; ++w) words[w] = pack_word<Input>(sums + w * ELEMENTS_PER_WORD);
      store_vector(out + offset, words);
    } else {
#pragma unroll
      for (int i = 0; i < VECTOR_SIZE; ++i)
        if (is_valid(offset + i)) out[offset + i] = Input(sums[i]);
    }
  }

  template <int GROUP_LANES>
  __device__ void scan_rows(int segment_length, int position, float carry) const {
    const int lane = get_lane_index(), row_step = ROW_SIZE % segment_length;
    uint32_t head_pattern = 0;
    for (int i = 0; i < VECTOR_SIZE; i += segment_length) head_pattern |= 1 << i;

    LaneSums row_pair[2];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const int first_head = position ? segment_length - position : 0;
      const uint32_t head_flags =
          first_head < VECTOR_SIZE ? (head_pattern << first_head) % (1 << VECTOR_SIZE) : 0;
      const int last_position =
          head_flags ? __clz(head_flags) - (32 - VECTOR_SIZE) : position + VECTOR_SIZE - 1;

      LaneSums& sums = row_pair[r % 2];
      if constexpr (GROUP_LANES == 1) scan_lane(rows[r], head_flags, sums);
      else if (r % 2 == 0) scan_quads(rows[r], rows[r + 1], segment_length, row_pair);

      // The last lane of each group extends its last sum back to the head of that element's segment.
      float prefix = sums[VECTOR_SIZE - 1];
#pragma unroll
      for (int distance = GROUP_LANES; distance < WARP_SIZE; distance *= 2) {
        const float preceding = __shfl_up_sync(ALL_LANES, prefix, distance);
        if (lane >= distance && last_position >= distance * VECTOR_SIZE) prefix += preceding;
      }
      if (last_position >= (lane + 1) * VECTOR_SIZE) prefix += carry;

      // Elements whose segment begins before their group add the last sum of the previous group.
      const int lane_in_group = lane % GROUP_LANES;
      const float previous_prefix = __shfl_sync(ALL_LANES, prefix, lane - lane_in_group - 1);
      const float carry_in = lane < GROUP_LANES ? carry : previous_prefix;
      const int carry_in_count = position > lane_in_group * VECTOR_SIZE ? first_head : 0;
#pragma unroll
      for (int i = 0; i < VECTOR_SIZE; ++i)
        if (i < carry_in_count) sums[i] += carry_in;
      store_row(r, sums);

      carry = __shfl_sync(ALL_LANES, prefix, WARP_SIZE - 1);
      position += row_step;
      if (position >= segment_length) position -= segment_length;
    }
  }
};
