// Single-pass inclusive scans of segments longer than a warp's chunk.
//
// A block scans one tile of one segment, with one chunk per warp. The values stay in registers while the
// preceding totals are gathered: from the block's other warps, then from the segment's other blocks. Those
// form a cluster, or with LEVELS > 0 publish their totals for look-back.
#include "reductions/chunk.cuh"
#include "reductions/totals.cuh"
#if LEVELS > 0
#include "reductions/look_back.cuh"
#endif

// No segment begins inside a chunk, so the chunk is scanned as the middle of a segment of this length.
constexpr int UNBOUNDED_LENGTH = 1 << 30;

// During look-back, a block is idle until the slowest preceding tile has loaded. Prefetching a later block's
// values into L2 uses the memory bandwidth meanwhile, and reduces that block's load latency.
__device__ inline void prefetch_chunk(const SegmentParams& params, int64_t start) {
#if __CUDA_ARCH__ >= 900 && PREFETCH_BYTES > 0
  const int64_t index = start + PREFETCH_BYTES / int(sizeof(Input));
  if (get_lane_index() == 0 && index + CHUNK_SIZE <= params.element_count)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                 :
                 : "l"(params.x + index - get_misalignment(params.x + index)),
                   "n"(CHUNK_SIZE * int(sizeof(Input))));
#endif
}

LAUNCH_SHAPE(scan_long, THREADS, 0)
extern "C" __global__ void CLUSTER_SHAPE(CLUSTER, 1) __launch_bounds__(THREADS, MIN_BLOCKS)
    scan_long(const SegmentParams params) {
#if LEVELS > 0
  const uint32_t tile = acquire_tile(params.workspace), split_count = params.split_count;
#else
  const uint32_t tile = blockIdx.x, split_count = CLUSTER;
#endif
  const uint32_t split_index = tile % split_count;
  const int64_t begin = tile / split_count * params.segment_length;
  const int64_t end = min(params.element_count, begin + params.segment_length);
  const int padding = RAGGED ? get_misalignment(params.out + begin) : 0;
  const int64_t start = begin - padding + (int64_t(split_index) * WARPS + get_warp_index()) * CHUNK_SIZE;
  prefetch_chunk(params, start);
  Chunk chunk(params, start, start < begin ? padding : 0, clamp_distance(end - start, CHUNK_SIZE));

  const float chunk_total = chunk.compute_total();
  const Totals warp_totals = reduce_across_warps(chunk_total);
#if LEVELS > 0
  __shared__ float tile_prefix;
  if (get_warp_index() == 0) {
    const LookBackTree tree(params.workspace, tile - split_index);
    tree.publish_total(split_index, warp_totals.total);
    const float prefix = tree.compute_prefix(split_index);
    if (get_lane_index() == 0) tile_prefix = prefix;
  }
  __syncthreads();
#else
  const float tile_prefix = reduce_across_cluster(warp_totals.total).prefix;
#endif
  if constexpr (!TENSOR_CORES) chunk.discard_converted_values(params.split_count < 0 ? ~0u : 0);
  chunk.scan(UNBOUNDED_LENGTH, UNBOUNDED_LENGTH / 2, tile_prefix + warp_totals.prefix, isfinite(chunk_total));
}
