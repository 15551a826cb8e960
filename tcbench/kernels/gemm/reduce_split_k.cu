// The second pass of split-K with `gemm.batch` splits: adds their consecutive M x N partial sums in a fixed
// order and stores C. A warp reduces 32 elements of C, one per lane. With `is_cooperative`, for many splits
// or a small C, the warps of a block reduce the same elements and partition the splits.
#include "gemm/arguments.cuh"

constexpr int WARPS = 8;

struct SplitKParams {
  GemmArguments gemm;
  const Scalar* partials;
  int64_t is_cooperative;
};

LAUNCH_SHAPE(reduce_split_k, WARPS* WARP_SIZE, 0)
extern "C" __global__ void reduce_split_k(const __grid_constant__ SplitKParams params) {
  __shared__ Scalar warp_totals[WARPS][WARP_SIZE];
  const GemmArguments& gemm = params.gemm;
  const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
  const int split_stride = params.is_cooperative ? WARPS : 1, first_split = params.is_cooperative ? warp : 0;
  const uint32_t element_count = gemm.m * gemm.n;
  const uint32_t element_index =
      (params.is_cooperative ? blockIdx.x : blockIdx.x * WARPS + warp) * WARP_SIZE + lane;
  const int row = element_index / gemm.n, column = element_index % gemm.n;
  wait_for_previous_kernel();

  Scalar total = 0;
  if (element_index < element_count)
#pragma unroll 8
    for (int split = first_split; split < gemm.batch; split += split_stride)
      total += params.partials[split * element_count + element_index];
  if (params.is_cooperative) {
    warp_totals[warp][lane] = total;
    __syncthreads();
    if (warp > 0) return;
    for (int other_warp = 1; other_warp < WARPS; ++other_warp) total += warp_totals[other_warp][lane];
  }
  GemmEpilogueOp(gemm).store(gemm, 0, row, column, total);
}
