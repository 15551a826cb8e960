// Streams through memory at full bandwidth: to evict L2, and to measure the peak read and copy bandwidth.
// A block covers 16 KB, and the grid covers the buffer exactly.
#include "common/launch.cuh"

constexpr int THREADS = 256;
constexpr int VECTORS_PER_THREAD = 4;

__device__ inline int64_t vector_index(int i) {
  return (int64_t(blockIdx.x) * VECTORS_PER_THREAD + i) * THREADS + threadIdx.x;
}

LAUNCH_SHAPE(read_all, THREADS, 0)
extern "C" __global__ void read_all(const uint4* source, uint32_t* sink) {
  uint32_t folded = 0;
#pragma unroll
  for (int i = 0; i < VECTORS_PER_THREAD; ++i) {
    const uint4 vector = __ldcg(source + vector_index(i));
    folded ^= vector.x ^ vector.y ^ vector.z ^ vector.w;
  }
  // A store that almost never happens keeps the loads alive and leaves L2 clean.
  if (folded == 0x9e3779b9) *sink = folded;
}

LAUNCH_SHAPE(copy_all, THREADS, 0)
extern "C" __global__ void copy_all(const uint4* __restrict__ source, uint4* __restrict__ target) {
#pragma unroll
  for (int i = 0; i < VECTORS_PER_THREAD; ++i) target[vector_index(i)] = source[vector_index(i)];
}
