// Segmented sums in FP32, for any segment length and alignment.
//
// A thread group of LANES threads sums a span: a segment, or with SPLIT one split of a long segment. A group
// is part of a warp, a warp, or the block. A cluster reduces the splits of its segment. Without a cluster,
// each block writes a partial sum, and a second launch adds those.
//
//   | head: up to 7 values | aligned 16-byte vectors ... | tail: up to 7 values |
//
// Each lane loads VECTORS vectors per iteration, and SCALAR_LOADS values of the head and tail, so nothing
// outside the span is read. With short segments a group sums SPANS of them, to keep enough loads in flight.
// With TENSOR_CORES, `mma` replaces the FP32 additions of the vectors and the first two shuffles.
#include "common/streaming.cuh"
#include "reductions/totals.cuh"
#include "reductions/vectors.cuh"

using SegmentParams = BasicSegmentParams<float>;

constexpr bool GROUP_IS_BLOCK = LANES > WARP_SIZE;
constexpr int LANES_IN_WARP = GROUP_IS_BLOCK ? WARP_SIZE : LANES;
constexpr int GROUPS_PER_WARP = WARP_SIZE / LANES_IN_WARP;
constexpr int SPANS_PER_BLOCK = THREADS / LANES * SPANS;
static_assert(WARP_SIZE % LANES_IN_WARP == 0, "thread groups must tile a warp");
static_assert(!GROUP_IS_BLOCK || (LANES == THREADS && SPANS == 1),
              "LANES > WARP_SIZE requires LANES == THREADS and SPANS == 1");
static_assert(!SPLIT || GROUP_IS_BLOCK, "SPLIT requires LANES > WARP_SIZE");

// L1 helps only where several loads share a sector. Bypassing it is faster for short segments.
constexpr bool BYPASSES_L1 = !is_same<Input, float> && SCALAR_LOADS == 0 && (VECTORS == 1 || LANES >= 8);

// A warp's spans are adjacent, and so are the spans that one load instruction reads.
__device__ inline int get_span_index(int s) {
  return GROUP_IS_BLOCK ? 0 : (get_warp_index() * SPANS + s) * GROUPS_PER_WARP + get_lane_index() / LANES;
}

struct Span {
  const Input* values;
  int length, head_length, vector_count;  // head_length values precede the first aligned vector

  __device__ static Span create(const Input* values, int length) {
    const int head_length =
        SCALAR_LOADS ? min(length, (VECTOR_SIZE - get_misalignment(values)) % VECTOR_SIZE) : 0;
    return {values, length, head_length, int(uint32_t(length - head_length) / VECTOR_SIZE)};
  }

  __device__ PackedVector load_vector(int index) const {
    if (index >= vector_count) return {};
    const Input* address = values + head_length + index * VECTOR_SIZE;
    return BYPASSES_L1 ? PackedVector::from_uint4(load_streaming(address)) : PackedVector::load(address);
  }

  // `index` counts the values of the head, then those of the tail.
  __device__ Input load_scalar(int index) const {
    if (index >= head_length) index += vector_count * VECTOR_SIZE;
    return index < length ? load_input(values + index) : Input{};
  }
};

LAUNCH_SHAPE(segmented_sum, THREADS, 0)
extern "C" __global__ void CLUSTER_SHAPE(CLUSTER, 1) __launch_bounds__(THREADS, MIN_BLOCKS)
    segmented_sum(const SegmentParams params) {
  if constexpr (is_same<Input, float>) wait_for_previous_kernel();
  if constexpr (SPLIT && CLUSTER == 1) allow_dependent_launch();
  const int lane_in_group = threadIdx.x % LANES;
  const int64_t first_span = int64_t(blockIdx.x) * SPANS_PER_BLOCK;
  int64_t begin = first_span * params.span, end = params.element_count;
  if constexpr (SPLIT) {
    const int64_t segment_begin = blockIdx.x / params.split_count * params.segment_length;
    begin = segment_begin + int64_t(blockIdx.x % params.split_count) * params.span;
    end = min(end, segment_begin + params.segment_length);
  }
  const int valid_count = clamp_distance(end - begin, SPANS_PER_BLOCK * params.span);

  Span spans[SPANS];
  [[maybe_unused]] Input scalars[SPANS][SCALAR_LOADS ? SCALAR_LOADS : 1];
  float sums[SPANS] = {};
#pragma unroll
  for (int s = 0; s < SPANS; ++s) {
    const int offset = get_span_index(s) * params.span;
    spans[s] = Span::create(params.x + begin + offset, max(0, min(valid_count - offset, params.span)));
#pragma unroll
    for (int e = 0; e < SCALAR_LOADS; ++e) scalars[s][e] = spans[s].load_scalar(e * LANES + lane_in_group);
  }

#if VECTORS > 0
  // Tensor cores truncate when accumulating, so each iteration starts from zero and is added with rounding.
#pragma unroll 1
  for (int first = 0; first < (HAS_LOOP ? params.span / VECTOR_SIZE : 1); first += VECTORS * LANES) {
    PackedVector vectors[SPANS][VECTORS];
#pragma unroll
    for (int s = 0; s < SPANS; ++s)
#pragma unroll
      for (int v = 0; v < VECTORS; ++v)
        vectors[s][v] = spans[s].load_vector(first + v * LANES + lane_in_group);
    keep_loads_batched();
#pragma unroll
    for (int s = 0; s < SPANS; ++s) sums[s] += sum_vectors<TENSOR_CORES, LANES_IN_WARP>(vectors[s]);
  }
#endif

#if SCALAR_LOADS > 0
#pragma unroll
  for (int s = 0; s < SPANS; ++s) {
    float sum = float(scalars[s][0]);
#pragma unroll
    for (int e = 1; e < SCALAR_LOADS; ++e) sum += float(scalars[s][e]);
    sums[s] += sum_lanes<1, LANES_IN_WARP>(sum);
  }
#endif

  if constexpr (GROUP_IS_BLOCK) {
    const float sum = reduce_across_cluster(reduce_across_warps(sums[0]).total).total;
    if (threadIdx.x == 0 && blockIdx.x % CLUSTER == 0) params.out[blockIdx.x / CLUSTER] = sum;
  } else {
    // Each lane stores a different sum of its group, so that one instruction writes a contiguous range.
#pragma unroll
    for (int first = 0; first < SPANS; first += LANES) {
      float sum = sums[first];
#pragma unroll
      for (int s = first + 1; s < SPANS; ++s) sum = s == first + lane_in_group ? sums[s] : sum;
      const int index = get_span_index(first + lane_in_group);
      if (first + lane_in_group < SPANS && index * params.span < valid_count)
        params.out[first_span + index] = sum;
    }
  }
}
