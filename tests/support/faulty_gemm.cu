// A naive fp16 GEMM with the injected fault that FAULT selects.
#include "gemm/arguments.cuh"

enum Fault {
  none,
  writes_nothing,
  drops_last_k_tile,
  drops_one_term,
  drops_edge_rows,
  writes_past_end,
  sums_in_fp16,
  reads_bf16,
  changes_input,
  illegal_address
};

LAUNCH_SHAPE(faulty_gemm, 128, 0)
extern "C" __global__ void faulty_gemm(const __grid_constant__ GemmArguments gemm) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x, row = index / gemm.n, column = index % gemm.n;
  if (FAULT == writes_nothing || row >= (FAULT == drops_edge_rows ? gemm.m / 16 * 16 : gemm.m)) return;
  const int term_count =
      FAULT == drops_last_k_tile ? (gemm.k - 1) / 64 * 64 : gemm.k - (FAULT == drops_one_term);
  float sum = 0;
  for (int k = 0; k < term_count; ++k) {
    const float a = *gemm.a.at(0, row, k), b = *gemm.b.at(0, k, column);
    sum += (FAULT == reads_bf16 ? float(__nv_bfloat16(a)) : a) * b;
    if (FAULT == sums_in_fp16 && k % 16 == 15) sum = __half(sum);
  }
  GemmEpilogueOp(gemm).store(gemm, 0, row, column, sum);
  if (index > 0) return;
  if (FAULT == writes_past_end) *gemm.c.at(0, gemm.m, 0) = sum;
  if (FAULT == changes_input) *const_cast<Input*>(gemm.b.data) = 12345;
  if (FAULT == illegal_address) *reinterpret_cast<volatile int*>(8) = 0;
}
