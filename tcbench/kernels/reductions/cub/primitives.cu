// Sums, or with SCAN prefix sums, using CUB's collectives. A segment is one logical warp with one value per
// thread, or one block with ITEMS values per thread.
#include <cub/block/block_load.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#include "reductions/params.cuh"

using Output = Conditional<SCAN, Input, float>;
using SegmentParams = BasicSegmentParams<Output>;

#ifndef ITEMS

LAUNCH_SHAPE(warp_collective, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS) warp_collective(const SegmentParams params) {
  using Collective = Conditional<SCAN, cub::WarpScan<float, SEGMENT>, cub::WarpReduce<float, SEGMENT>>;
  __shared__ Collective::TempStorage storage[THREADS / SEGMENT];
  Collective collective(storage[threadIdx.x / SEGMENT]);
  const int64_t index = int64_t(blockIdx.x) * THREADS + threadIdx.x;
  float value = index < params.element_count ? float(params.x[index]) : 0;
#if SCAN
  collective.InclusiveSum(value, value);
  if (index < params.element_count) params.out[index] = Output(value);
#else
  value = collective.Sum(value);
  if (index < params.element_count && index % SEGMENT == 0) params.out[index / SEGMENT] = value;
#endif
}

#else

LAUNCH_SHAPE(block_collective, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS) block_collective(const SegmentParams params) {
  constexpr int SEGMENT = THREADS * ITEMS;
  const int64_t begin = int64_t(blockIdx.x) * SEGMENT;
  const int length = clamp_distance(params.element_count - begin, SEGMENT);
  // CUB vectorizes loads and stores only for primitive types.
  uint16_t bits[ITEMS];
  const auto x = reinterpret_cast<const uint16_t*>(params.x + begin);
  cub::BlockLoad<uint16_t, THREADS, ITEMS, cub::BLOCK_LOAD_VECTORIZE> loader;
  if (length == SEGMENT) loader.Load(x, bits);
  else loader.Load(x, bits, length, 0);
  float values[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) values[i] = float(cuda::std::bit_cast<Input>(bits[i]));

#if SCAN
  cub::BlockScan<float, THREADS, cub::BLOCK_SCAN_RAKING>().InclusiveSum(values, values);
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) bits[i] = cuda::std::bit_cast<uint16_t>(Output(values[i]));
  const auto out = reinterpret_cast<uint16_t*>(params.out + begin);
  cub::BlockStore<uint16_t, THREADS, ITEMS, cub::BLOCK_STORE_VECTORIZE> storer;
  if (length == SEGMENT) storer.Store(out, bits);
  else storer.Store(out, bits, length);
#else
  const float sum = cub::BlockReduce<float, THREADS, cub::BLOCK_REDUCE_RAKING>().Sum(values);
  if (threadIdx.x == 0) params.out[blockIdx.x] = sum;
#endif
}

#endif
