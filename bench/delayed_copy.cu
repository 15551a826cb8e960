// Spins for `delay_ns`, then copies. All blocks are resident at once, so the kernel takes `delay_ns` longer.
#include "harness/global_timer.cuh"

extern "C" __global__ void delayed_copy(const uint4* source, uint4* destination, int64_t vector_count,
                                        uint64_t delay_ns) {
  spin_for(delay_ns);
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < vector_count; i += gridDim.x * blockDim.x)
    destination[i] = source[i];
}
