// CUTLASS's own Ampere-style GEMM (its 2.x API: cp.async, ldmatrix and mma.sync), with no host code.
//
// CUTLASS's host wrapper would build the kernel's `Params` and choose its grid. NVRTC compiles no host code,
// so `cutlass_build_params` does both on the device, and the host passes the result to `cutlass_gemm`
// by value. C is row-major. Every stored row of A, B and C must start and end on a multiple of ACCESS_BYTES.

// CUTLASS passes some of its static constants by reference, which is harmless but causes a warning.
#pragma nv_diag_suppress 20044

#include <cutlass/cutlass.h>
#include <cutlass/epilogue/thread/linear_combination.h>
#include <cutlass/gemm/kernel/default_gemm.h>

#include "gemm/arguments.cuh"

using cutlass::gemm::GemmCoord;
using cutlass::gemm::GemmShape;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

// CUTLASS has 16-bit types of its own, with the same bits. It rounds `float` inputs to TF32.
template <class T>
using CutlassType = Conditional<is_same<T, __half>, cutlass::half_t,
                                Conditional<is_same<T, __nv_bfloat16>, cutlass::bfloat16_t, T>>;

using InstructionShape =
    Conditional<is_same<Input, double>, GemmShape<8, 8, 4>, GemmShape<16, 8, 32 / sizeof(Input)>>;
// CUTLASS multiplies int8 only with saturation, which changes no sum that int32 can hold.
using Operator =
    Conditional<is_same<Input, int8_t>, cutlass::arch::OpMultiplyAddSaturate, cutlass::arch::OpMultiplyAdd>;
using Epilogue =
    cutlass::epilogue::thread::LinearCombination<CutlassType<Output>, ACCESS_BYTES / sizeof(Output),
                                                 CutlassType<Accumulator>, Scalar>;

// CUTLASS's block swizzle, except that blockIdx.z is the batch index instead of the K split.
struct BatchedSwizzle : cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<SWIZZLE_TILES> {
  __device__ static GemmCoord get_tile_offset(int log_swizzle_tiles) {
    const GemmCoord tile = GemmIdentityThreadblockSwizzle::get_tile_offset(log_swizzle_tiles);
    return {tile.m(), tile.n(), 0};
  }
};

using LayoutA = Conditional<A_K_MAJOR, RowMajor, ColumnMajor>;
using LayoutB = Conditional<B_K_MAJOR, ColumnMajor, RowMajor>;
constexpr int INPUT_ALIGNMENT = ACCESS_BYTES / sizeof(Input);

using Gemm = cutlass::gemm::kernel::DefaultGemm<
    CutlassType<Input>, LayoutA, INPUT_ALIGNMENT, CutlassType<Input>, LayoutB, INPUT_ALIGNMENT,
    CutlassType<Output>, RowMajor, CutlassType<Accumulator>, cutlass::arch::OpClassTensorOp,
    cutlass::arch::Sm80, GemmShape<BLOCK_M, BLOCK_N, BLOCK_K>, GemmShape<WARP_M, WARP_N, BLOCK_K>,
    InstructionShape, Epilogue, BatchedSwizzle, STAGES, /*SplitKSerial=*/false, Operator>::GemmKernel;

struct LaunchGrid {
  uint32_t x, y;
};

struct CutlassParams {
  LaunchGrid grid;  // must be first: it is the only member that the host reads
  int64_t batch_stride_a, batch_stride_b, batch_stride_c;
  Gemm::Params params;
};
static_assert(sizeof(CutlassParams) <= PARAMS_BUFFER_BYTES, "PARAMS_BUFFER_BYTES is too small");

template <class Layout, class T>
__device__ inline auto make_tensor_ref(const Matrix<T>& matrix) {
  using Stored = CutlassType<cutlass::platform::remove_cv_t<T>>;
  const int64_t stride = is_same<Layout, RowMajor> ? matrix.row_stride : matrix.column_stride;
  return cutlass::TensorRef<Stored, Layout>((Stored*)matrix.data, Layout(stride));
}

LAUNCH_SHAPE(cutlass_build_params, 1, 0)

extern "C" __global__ void cutlass_build_params(const GemmArguments arguments, CutlassParams* built) {
  const GemmCoord size(arguments.m, arguments.n, arguments.k);
  const GemmCoord tiles = BatchedSwizzle::get_tiled_shape(size, {BLOCK_M, BLOCK_N, BLOCK_K}, 1);
  const dim3 grid = BatchedSwizzle::get_grid_shape(tiles);
  const auto c = make_tensor_ref<RowMajor>(arguments.c);
  const Gemm::Params params(size, tiles, make_tensor_ref<LayoutA>(arguments.a),
                            make_tensor_ref<LayoutB>(arguments.b), c, c,
                            {Scalar(arguments.alpha), Scalar(arguments.beta)});
  *built = {
      {grid.x, grid.y}, arguments.a.batch_stride, arguments.b.batch_stride, arguments.c.batch_stride, params};
}

LAUNCH_SHAPE(cutlass_gemm, Gemm::kThreadCount, sizeof(Gemm::SharedStorage))

// gridDim.z is at most 65535, so a larger batch requires several launches.
extern "C" __global__ void __launch_bounds__(Gemm::kThreadCount, 1)
    cutlass_gemm(const CutlassParams built, int first_batch) {
  extern __shared__ __align__(128) uint8_t shared[];
  const int batch = first_batch + blockIdx.z;
  Gemm::Params params = built.params;
  params.ref_A.add_pointer_offset(batch * built.batch_stride_a);
  params.ref_B.add_pointer_offset(batch * built.batch_stride_b);
  params.ref_C.add_pointer_offset(batch * built.batch_stride_c);
  params.ref_D = params.ref_C;
  Gemm()(params, *reinterpret_cast<Gemm::SharedStorage*>(shared));
}
