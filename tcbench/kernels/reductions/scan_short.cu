// Inclusive scans of segments that fit in a warp's chunk. Each warp scans a span of complete segments, so
// warps never synchronize. SEGMENT is the segment length if that is a power of two, and otherwise 0.
#include "reductions/chunk.cuh"

LAUNCH_SHAPE(scan_short, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS) scan_short(const SegmentParams params) {
  const int64_t begin = (int64_t(blockIdx.x) * (THREADS / WARP_SIZE) + get_warp_index()) * params.span;
  if (begin >= params.element_count) return;
  const int padding = RAGGED ? get_misalignment(params.out + begin) : 0;
  const Chunk chunk(params, begin - padding, padding,
                    padding + clamp_distance(params.element_count - begin, params.span));

  const uint32_t segment_length = SEGMENT ? SEGMENT : params.segment_length;
  // Adding a multiple of segment_length keeps the dividend positive in lane 0.
  const uint32_t position = ((get_lane_index() + segment_length) * VECTOR_SIZE - padding) % segment_length;
  chunk.scan(segment_length, position, 0, TENSOR_CORES && isfinite(chunk.compute_total()));
}
