// Measures Hopper's peak throughput: only wgmma, on random operands that stay in shared memory.
// Each of two warpgroups multiplies 64 x 256 x 128 bytes, `iteration_count` times.
#define TILE_N 256
#include "hopper/wgmma.cuh"

using Mma = Wgmma<INPUT, ACCUMULATOR, true, true>;
constexpr int WARPGROUPS = 2;
constexpr int THREADS = WARPGROUPS * WARPGROUP_SIZE;

struct Shared {
  uint4 a[WARPGROUPS][Mma::M * SWIZZLE_BYTES / sizeof(uint4)];
  uint4 b[Mma::N * SWIZZLE_BYTES / sizeof(uint4)];
};
LAUNCH_SHAPE(peak, THREADS, sizeof(Shared))

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    peak(const uint4* random, float* sink, int iteration_count) {
  extern __shared__ __align__(1024) uint4 memory[];
  for (int i = threadIdx.x; i < sizeof(Shared) / sizeof(uint4); i += THREADS) memory[i] = random[i];
  fence_shared_for_async();
  __syncthreads();

  const Shared& shared = *reinterpret_cast<Shared*>(memory);
  const uint32_t a = get_shared_address(shared.a[get_uniform_warp_index() / 4]), b = get_shared_address(shared.b);
  Mma::Accumulators accumulators;
  for (int iteration = 0; iteration < iteration_count; ++iteration) {
    Mma::multiply(accumulators, a, b, iteration > 0);
    wgmma_commit();
    wgmma_wait<1>();
  }
  wgmma_wait<0>();
  accumulators.fence_registers();
  if (accumulators[0] == 123) *sink = 0;  // prevents dead code elimination
}
