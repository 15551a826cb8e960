// C = A @ B.T in fp16, accumulated in FP32. A is M×K, B is N×K and C is M×N, all row-major.
// A block of four warps computes one TILE×TILE tile of C, and each warp a quarter of it.
// M and N are multiples of TILE, which the Python file defines, and K is a multiple of 16.
#include <cuda_fp16.h>
#include <mma.h>

using namespace nvcuda::wmma;

constexpr int STEP = 16;  // a fragment's height and width
constexpr int WARP_TILE = TILE / 2;
constexpr int FRAGMENTS = WARP_TILE / STEP;  // per dimension of a warp's tile
static_assert(WARP_TILE % STEP == 0, "a warp's tile is made of whole fragments");

extern "C" __global__ void gemm(const half* a, const half* b, half* c, int n, int k) {
  extern __shared__ __align__(32) float staged[];  // TILE×TILE
  const int warp = threadIdx.x / 32;
  const int warp_row = warp / 2 * WARP_TILE, warp_column = warp % 2 * WARP_TILE;
  const size_t block_row = blockIdx.x * TILE, block_column = blockIdx.y * TILE;

  fragment<accumulator, STEP, STEP, STEP, float> sums[FRAGMENTS][FRAGMENTS];
  for (auto& row : sums)
    for (auto& sum : row) fill_fragment(sum, 0.0f);

  for (int depth = 0; depth < k; depth += STEP) {
    fragment<matrix_a, STEP, STEP, STEP, half, row_major> from_a[FRAGMENTS];
    fragment<matrix_b, STEP, STEP, STEP, half, col_major> from_b[FRAGMENTS];
    for (int i = 0; i < FRAGMENTS; ++i) {
      load_matrix_sync(from_a[i], a + (block_row + warp_row + i * STEP) * k + depth, k);
      load_matrix_sync(from_b[i], b + (block_column + warp_column + i * STEP) * k + depth, k);
    }
    for (int i = 0; i < FRAGMENTS; ++i)
      for (int j = 0; j < FRAGMENTS; ++j) mma_sync(sums[i][j], from_a[i], from_b[j], sums[i][j]);
  }

  // A fragment's layout is unspecified, so the accumulators are staged in shared memory and then rounded.
  for (int i = 0; i < FRAGMENTS; ++i)
    for (int j = 0; j < FRAGMENTS; ++j) {
      float* corner = staged + (warp_row + i * STEP) * TILE + warp_column + j * STEP;
      store_matrix_sync(corner, sums[i][j], TILE, mem_row_major);
    }
  __syncthreads();
  for (int i = threadIdx.x; i < TILE * TILE; i += blockDim.x)
    c[(block_row + i / TILE) * n + block_column + i % TILE] = __float2half(staged[i]);
}
