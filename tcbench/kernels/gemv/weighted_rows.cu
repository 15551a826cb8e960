// y[c] = sum over r of x[r] * A[r][c]: the sum of the stored rows, weighted by x.
//
// A block computes a tile of columns. A thread group of 2^lanes_log2 threads spans the tile, with one packet
// per thread, and the groups of all K splits interleave along the rows. In a step, a thread issues UNROLL
// loads of A before it uses any. The groups are reduced by warp shuffles and then in shared memory.
//
// Without RAGGED, every row consists of full, aligned packets. With RAGGED, a row may have any alignment and
// length. Threads still load aligned packets, which start up to PACKET_SIZE - 1 columns early. The rows of a
// warp are multiples of PACKET_SIZE apart, so this shift is constant in the warp; it is removed when shared
// memory is read. A tile is one packet narrower than its group, and values from outside it reach only unused
// accumulators. Packets of the first and last rows could exceed the matrix, so those rows are read element by
// element.
#include "gemv/packet.cuh"
#include "gemv/split_reducer.cuh"

constexpr uint32_t EDGE_ROWS = RAGGED ? 1 : 0;  // at each end
static_assert(!RAGGED || WARPS % PACKET_SIZE == 0,
              "the rows of one warp are WARPS apart and need the same shift");

// Accumulates the packet at `column` of every `stride`-th row, starting at row `first`.
__device__ inline void multiply_accumulate(const GemvArguments& arguments, uint32_t first, uint32_t stride,
                                           int64_t column, Accumulator* accumulators) {
  const uint32_t end = arguments.rows - EDGE_ROWS;
  const Input* a = arguments.get_a() + first * arguments.row_stride + column;
  const Input* x = arguments.get_x() + first * arguments.get_x_stride();
  const int64_t a_stride = stride * arguments.row_stride, x_stride = stride * arguments.get_x_stride();
#pragma unroll 1
  for (uint32_t step = first; step < end; step += UNROLL * stride) {
    Packet packets[UNROLL];
    Input weights[UNROLL] = {};
#pragma unroll
    for (int u = 0; u < UNROLL;
         ++u, a = materialize_address(a + a_stride), x = materialize_address(x + x_stride)) {
      if (step + u * stride < end) {
        packets[u].load_matrix_packet(a);
        weights[u] = __ldg(x);
      }
    }
#pragma unroll
    for (int u = 0; u < UNROLL; ++u)
#pragma unroll
      for (int j = 0; j < PACKET_SIZE; ++j)
        accumulators[j] += packets[u][j] * convert<Accumulator>(weights[u]);
  }
}

// One column's terms from the first and last rows of a ragged matrix.
struct EdgeTerms {
  Input first_a = {}, first_x = {}, last_a = {}, last_x = {};

  __device__ void load(const GemvArguments& arguments, uint32_t column) {
    const uint32_t last = arguments.rows - 1;
    first_a = __ldg(arguments.get_a() + column);
    first_x = __ldg(arguments.get_x());
    last_a = __ldg(arguments.get_a() + last * arguments.row_stride + column);
    last_x = __ldg(arguments.get_x() + last * arguments.get_x_stride());
  }

  __device__ Accumulator compute_sum() const {
    return convert<Accumulator>(first_a) * convert<Accumulator>(first_x) +
           convert<Accumulator>(last_a) * convert<Accumulator>(last_x);
  }
};

// Returns the number of columns by which the packets of `row` start early.
__device__ inline uint32_t get_row_shift(const GemvArguments& arguments, uint32_t row) {
  return RAGGED ? get_misalignment(arguments.get_a() + row * arguments.row_stride) : 0;
}

LAUNCH_SHAPE(weighted_rows, THREADS, 0)
extern "C" __global__ void CLUSTER_SHAPE(1, CLUSTER) __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    weighted_rows(const GemvArguments arguments) {
  __shared__ alignas(16) Accumulator thread_sums[THREADS * PACKET_SIZE];
  __shared__ SplitReducer reducer;
  if constexpr (WRITES_PARTIALS) allow_dependent_launch();

  const uint32_t lane_count = 1 << arguments.lanes_log2, group_count = THREADS >> arguments.lanes_log2;
  const uint32_t lane = threadIdx.x & (lane_count - 1);
  const uint32_t group_in_warp = (threadIdx.x % WARP_SIZE) >> arguments.lanes_log2;
  // A ragged thread group is contained in one warp.
  const uint32_t group =
      RAGGED ? group_in_warp * WARPS + threadIdx.x / WARP_SIZE : threadIdx.x >> arguments.lanes_log2;

  // A ragged tile, like that of a cluster, is at most THREADS columns wide.
  const uint32_t tile_width = (RAGGED ? lane_count - 1 : lane_count) * PACKET_SIZE;
  const uint32_t tile_start = blockIdx.x * tile_width;
  const uint32_t slot_count = min(tile_width, arguments.columns - tile_start);
  reducer.initialize(slot_count);
  if constexpr (READS_Y)
    for (uint32_t slot = threadIdx.x; slot < slot_count; slot += THREADS)
      prefetch_output(arguments, tile_start + slot);

  EdgeTerms edges;
  if (RAGGED && get_split_index() == 0 && threadIdx.x < slot_count)
    edges.load(arguments, tile_start + threadIdx.x);

  Accumulator accumulators[PACKET_SIZE] = {};
  const uint32_t first_row = EDGE_ROWS + get_split_index() * group_count + group;
  const uint32_t shift = get_row_shift(arguments, first_row);
  if (lane * PACKET_SIZE < slot_count + shift)
    multiply_accumulate(arguments, first_row, get_split_count() * group_count,
                        int64_t(tile_start + lane * PACKET_SIZE) - shift, accumulators);

#pragma unroll 1
  for (uint32_t distance = lane_count; distance < WARP_SIZE; distance *= 2)
#pragma unroll
    for (int j = 0; j < PACKET_SIZE; ++j)
      accumulators[j] += __shfl_xor_sync(ALL_LANES, accumulators[j], distance);
  if (group_in_warp == 0) {
#pragma unroll
    for (int j = 0; j < PACKET_SIZE; ++j) thread_sums[threadIdx.x * PACKET_SIZE + j] = accumulators[j];
  }
  reducer.sync();

#pragma unroll 1
  for (uint32_t slot = threadIdx.x; slot < slot_count; slot += THREADS) {
    Accumulator sum = RAGGED ? edges.compute_sum() : 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) {
      const bool is_group_start = RAGGED || (warp * WARP_SIZE & (lane_count - 1)) == 0;
      const uint32_t start = warp * WARP_SIZE * PACKET_SIZE + get_row_shift(arguments, EDGE_ROWS + warp);
      sum += is_group_start ? thread_sums[start + slot] : 0;
    }
    reducer.submit(arguments, slot, tile_start + slot, sum);
  }
}
