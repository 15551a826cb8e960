// Converts an array from FROM to TO, rounding to nearest and keeping subnormals.
#include "common/elements.cuh"

constexpr int THREADS = 256;
LAUNCH_SHAPE(convert_all, THREADS, 0)

extern "C" __global__ void convert_all(const FROM* __restrict__ source, TO* __restrict__ target,
                                       int64_t count) {
  const int64_t step = int64_t(gridDim.x) * THREADS;
#pragma unroll 4
  for (int64_t i = int64_t(blockIdx.x) * THREADS + threadIdx.x; i < count; i += step)
    target[i] = convert<TO>(source[i]);
}
