// Splits the FP32 operands of a GEMM as split_row.cuh describes. Both are treated as rows along K, of any
// strides. In the target, every 32 elements of a row become a line of 32 high terms, then 32 low terms.
//
// A block processes a few full rows in two passes: one finds each row's maximum magnitude, and one, mostly
// from cache, splits the elements. A thread processes vectors of 8 elements of one row. If an operand has too
// few rows to fill the GPU, the CLUSTER blocks of a cluster share each row.
#include "common/elements.cuh"
#include "gemm/split_row.cuh"
#include "hopper/sync.cuh"

constexpr int THREADS = 512, VECTOR = 8, LINE_ELEMENTS = 32;
constexpr int MAX_ROWS = 64;  // per block
// With a subnormal high term, an element's error is 2^-35, and that of the tensor cores' sum up to 2^-19.
constexpr float MIN_NORMAL_HALF = 0x1p-14f, SAFE_SUM_PER_SMALL_ELEMENT = 0x1p6f;

struct SplitParams {
  const float* source;
  __half* target;                                                      // the rows, then their SplitRows
  int64_t row_stride, column_stride, batch_stride, target_row_stride;  // all count FP32 elements
  int rows, columns, batch;
  uint32_t block_count;  // a multiple of CLUSTER
  int log_rows_per_block;
  int rounds_away;  // see `split_element`
  int shares_rows;
};

struct SplitParamsPair {
  SplitParams first, second;
};

using FloatVector = Vector<float, VECTOR>;

__device__ inline FloatVector load_vector(const SplitParams& params, const float* row, int64_t column) {
  const float* source = row + column * params.column_stride;
  FloatVector vector;
  if (params.column_stride == 1 && uint64_t(source) % 16 == 0 && column + VECTOR <= params.columns) {
    for (int i = 0; i < VECTOR / 4; ++i)
      reinterpret_cast<float4*>(&vector)[i] = __ldg(reinterpret_cast<const float4*>(source) + i);
  } else {
#pragma unroll
    for (int i = 0; i < VECTOR; ++i)
      vector.elements[i] = column + i < params.columns ? __ldg(source + i * params.column_stride) : 0;
  }
  return vector;
}

// A remainder has at most one bit more than fp16 holds. A rounds it away from zero and B towards zero, so the
// two errors of a product have opposite signs, which bounds its relative error by 2^-21.
__device__ inline void split_element(float scaled, bool rounds_away, __half& high, __half& low) {
  high = __float2half_rn(scaled);
  const float remainder = (scaled - __half2float(high)) * LOW_TERM_SCALE;
  low = (scaled > 0) == rounds_away ? __float2half_ru(remainder) : __float2half_rd(remainder);
}

// Waits until the blocks that share these rows have written their `word`, and reduces the words.
template <class Combine>
__device__ inline uint32_t reduce_over_blocks(int blocks_per_row, const uint32_t& word, Combine combine) {
  if (blocks_per_row == 1) {
    __syncthreads();
    return word;
  }
  cluster_sync();
  uint32_t combined = 0;
#pragma unroll
  for (int rank = 0; rank < CLUSTER; ++rank) combined = combine(combined, load_from_block(rank, &word));
  return combined;
}

LAUNCH_SHAPE(split_operands, THREADS, 0)
extern "C" __global__ void CLUSTER_SHAPE(CLUSTER, 1) __launch_bounds__(THREADS, 2)
    split_operands(const __grid_constant__ SplitParamsPair pair) {
  __shared__ uint32_t maxima[MAX_ROWS], small_counts[MAX_ROWS];
  allow_dependent_launch();
  const bool is_first = blockIdx.x < pair.first.block_count;
  const SplitParams params = is_first ? pair.first : pair.second;
  const uint32_t block = blockIdx.x - (is_first ? 0 : pair.first.block_count);
  const int blocks_per_row = params.shares_rows ? CLUSTER : 1;

  // Adjacent threads follow the source's contiguous axis.
  const int rows = 1 << params.log_rows_per_block, threads_per_row = THREADS >> params.log_rows_per_block;
  const bool is_row_major = params.column_stride == 1;
  const int local_row = is_row_major ? threadIdx.x / threads_per_row : threadIdx.x % rows;
  const int vector_in_block = is_row_major ? threadIdx.x % threads_per_row : threadIdx.x / rows;
  const int first_vector = block % blocks_per_row * threads_per_row + vector_in_block;
  const int column_step = blocks_per_row * threads_per_row * VECTOR;
  const int64_t row = int64_t(block / blocks_per_row) * rows + local_row,
                total_rows = int64_t(params.rows) * params.batch;
  const int64_t matrix = params.batch > 1 ? row / params.rows : 0;
  const float* source =
      params.source + matrix * params.batch_stride + (row - matrix * params.rows) * params.row_stride;
  const int64_t end = row < total_rows ? params.target_row_stride : 0;

  if (threadIdx.x < MAX_ROWS) maxima[threadIdx.x] = small_counts[threadIdx.x] = 0;
  __syncthreads();
  uint32_t thread_max = 0;  // as bits, which are ordered by magnitude, with NaN above Inf
#pragma unroll 2
  for (int64_t column = first_vector * VECTOR; column < end; column += column_step)
    for (float value : load_vector(params, source, column).elements)
      thread_max = max(thread_max, __float_as_uint(value) & 0x7fffffff);
  if (is_row_major && threads_per_row >= WARP_SIZE) {
    thread_max = __reduce_max_sync(ALL_LANES, thread_max);
    if (threadIdx.x % WARP_SIZE == 0) atomicMax(&maxima[local_row], thread_max);
  } else {
    atomicMax(&maxima[local_row], thread_max);
  }
  const uint32_t row_max =
      reduce_over_blocks(blocks_per_row, maxima[local_row], [](uint32_t a, uint32_t b) { return max(a, b); });

  const int exponent = row_max ? int(row_max >> 23) - 127 - 14 : 0;
  const bool can_split = exponent >= -126 && exponent < 128 - 14;
  const float scale = can_split ? __uint_as_float(127 - exponent << 23) : 0;
  uint32_t thread_small_count = 0;
#pragma unroll 2
  for (int64_t column = first_vector * VECTOR; column < end; column += column_step) {
    const FloatVector vector = load_vector(params, source, column);
    Vector<__half, VECTOR> high, low;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      const float scaled = vector.elements[i] * scale;
      split_element(scaled, params.rounds_away, high.elements[i], low.elements[i]);
      thread_small_count += vector.elements[i] != 0 && fabsf(scaled) < MIN_NORMAL_HALF;
    }
    __half* line =
        params.target + 2 * (row * params.target_row_stride + column / LINE_ELEMENTS * LINE_ELEMENTS);
    *reinterpret_cast<uint4*>(line + column % LINE_ELEMENTS) = reinterpret_cast<uint4&>(high);
    *reinterpret_cast<uint4*>(line + LINE_ELEMENTS + column % LINE_ELEMENTS) = reinterpret_cast<uint4&>(low);
  }
  if (thread_small_count) atomicAdd(&small_counts[local_row], thread_small_count);
  const uint32_t row_small_count = reduce_over_blocks(blocks_per_row, small_counts[local_row],
                                                      [](uint32_t a, uint32_t b) { return a + b; });

  if (first_vector == 0 && row < total_rows) {
    const float min_safe_sum =
        can_split ? row_small_count * SAFE_SUM_PER_SMALL_ELEMENT : __uint_as_float(0x7f800000);
    reinterpret_cast<SplitRow*>(params.target + 2 * total_rows * params.target_row_stride)[row] = {
        exponent, min_safe_sum};
  }
  if (blocks_per_row > 1) cluster_sync();  // no block may exit while another still reads its shared memory
}
