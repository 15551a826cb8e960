// y[r] = sum over c of A[r][c] * x[c]: the dot product of each stored row with x.
//
// A thread group of 2^lanes_log2 threads reads ROWS rows concurrently, so each packet of x is used for ROWS
// packets of A. In a step, a thread issues ROWS * UNROLL loads of A before it uses any: bandwidth depends on
// the bytes in flight, and a small matrix needs one memory round trip. K splits interleave along a row.
//
// Without RAGGED, x is contiguous, and x and every row consist of full, aligned packets. With RAGGED, a row
// may have any alignment and length. It is divided into a head, aligned packets and a tail, and x is read
// element by element. Rows that are PACKET_SIZE apart have the same alignment, so a group reads such rows.
#include "gemv/packet.cuh"
#include "gemv/split_reducer.cuh"

// The rows that a thread group reads. Adjacent groups read adjacent rows, so that short rows coalesce.
struct GroupRows {
  uint32_t first, spacing;

  __device__ GroupRows(uint32_t group, uint32_t group_count) {
    spacing = RAGGED ? max(group_count, PACKET_SIZE) : group_count;
    const uint32_t index_in_grid = blockIdx.x * group_count + group,
                   index_in_band = index_in_grid & (spacing - 1);
    first = (index_in_grid - index_in_band) * ROWS + index_in_band;
  }

  __device__ uint32_t operator[](int i) const { return first + i * spacing; }
};

// The elements of x that multiply one packet of A.
class Weights {
  Packet packet;
  Input elements[PACKET_SIZE] = {};

 public:
  __device__ void load(const Input* x, uint32_t column, int64_t stride) {
    if constexpr (RAGGED) {
#pragma unroll
      for (int j = 0; j < PACKET_SIZE; ++j) elements[j] = __ldg(x + column * stride + j * stride);
    } else {
      static_assert(RAGGED || PACKET_SIZE == 1 || !X_STRIDED, "a packet of x must be contiguous");
      packet.load(x + column * stride);
    }
  }

  __device__ Accumulator operator[](int j) const {
    return RAGGED ? convert<Accumulator>(elements[j]) : packet[j];
  }
};

// Adds this thread's terms of each row's dot product to `accumulators`.
__device__ inline void multiply_accumulate(const GemvArguments& arguments, GroupRows rows, uint32_t lane,
                                           Accumulator* accumulators) {
  const Input* x = arguments.get_x();
  const Input* row_starts[ROWS];
#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    // An out-of-bounds row repeats the first, which avoids a check in the loop. Its sum is discarded.
    const uint32_t row = rows[i] < arguments.rows ? rows[i] : rows.first;
    row_starts[i] = materialize_address(arguments.get_a() + row * arguments.row_stride);
  }
  const uint32_t head_length = RAGGED ? (PACKET_SIZE - get_misalignment(row_starts[0])) % PACKET_SIZE : 0;
  const uint32_t tail_start =
      arguments.columns - (RAGGED ? (arguments.columns - head_length) % PACKET_SIZE : 0);

  // Each thread reads one element of the head or tail, so a ragged row has at least 2 * PACKET_SIZE threads.
  const uint32_t edge_column = RAGGED && lane < head_length ? lane : tail_start + (lane - head_length);
  const bool has_edge = RAGGED && get_split_index() == 0 && edge_column < arguments.columns;
  Input x_edge = {}, a_edges[ROWS] = {};
  if (has_edge) {
    x_edge = __ldg(x + edge_column * arguments.get_x_stride());
#pragma unroll
    for (int i = 0; i < ROWS; ++i) a_edges[i] = __ldg(row_starts[i] + edge_column);
  }

  const uint32_t stride = (get_split_count() << arguments.lanes_log2) * PACKET_SIZE;
  const uint32_t start = head_length + ((get_split_index() << arguments.lanes_log2) + lane) * PACKET_SIZE;
#pragma unroll 1
  for (uint32_t step = start; step < tail_start; step += UNROLL * stride) {
    Packet packets[UNROLL][ROWS];
    Weights weights[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      const uint32_t column = step + u * stride;
      if (column < tail_start) {
#pragma unroll
        for (int i = 0; i < ROWS; ++i) packets[u][i].load_matrix_packet(row_starts[i] + column);
        weights[u].load(x, column, arguments.get_x_stride());
      }
    }
#pragma unroll
    for (int u = 0; u < UNROLL; ++u)
#pragma unroll
      for (int j = 0; j < PACKET_SIZE; ++j)
#pragma unroll
        for (int i = 0; i < ROWS; ++i) accumulators[i] += packets[u][i][j] * weights[u][j];
  }

  if constexpr (RAGGED) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
      if (has_edge) accumulators[i] += convert<Accumulator>(a_edges[i]) * convert<Accumulator>(x_edge);
  }
}

LAUNCH_SHAPE(row_dots, THREADS, 0)
extern "C" __global__ void CLUSTER_SHAPE(1, CLUSTER) __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    row_dots(const GemvArguments arguments) {
  __shared__ Accumulator warp_sums[ROWS][WARPS];
  __shared__ SplitReducer reducer;
  if constexpr (WRITES_PARTIALS) allow_dependent_launch();

  const uint32_t lane_count = 1 << arguments.lanes_log2, group_count = THREADS >> arguments.lanes_log2;
  const uint32_t lane = threadIdx.x & (lane_count - 1);
  const GroupRows rows(threadIdx.x >> arguments.lanes_log2, group_count);
  reducer.initialize(group_count * ROWS);
#pragma unroll
  for (int i = 0; i < ROWS; ++i)
    if (lane == 0) prefetch_output(arguments, rows[i]);

  Accumulator accumulators[ROWS] = {};
  if (rows.first < arguments.rows) multiply_accumulate(arguments, rows, lane, accumulators);

#pragma unroll 1
  for (uint32_t distance = min(lane_count, WARP_SIZE) / 2; distance > 0; distance /= 2)
#pragma unroll
    for (int i = 0; i < ROWS; ++i) accumulators[i] += __shfl_xor_sync(ALL_LANES, accumulators[i], distance);

  // The sums of a group within one warp are now complete. In a cluster, a group consists of full warps.
  if (CLUSTER == 1 && lane_count <= WARP_SIZE) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
      if (lane == 0) reducer.submit(arguments, 0, rows[i], accumulators[i]);
    return;
  }

#pragma unroll
  for (int i = 0; i < ROWS; ++i)
    if (threadIdx.x % WARP_SIZE == 0) warp_sums[i][threadIdx.x / WARP_SIZE] = accumulators[i];
  reducer.sync();

  static_assert(ROWS <= WARP_SIZE, "each of a tile's sums needs a thread");
  if (threadIdx.x < group_count * ROWS) {
    const uint32_t group = threadIdx.x / ROWS, i = threadIdx.x % ROWS, warp_count = lane_count / WARP_SIZE;
    const Accumulator* partials = &warp_sums[i][group * warp_count];
    Accumulator sum = partials[0];
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp) sum += warp < warp_count ? partials[warp] : 0;
    reducer.submit(arguments, threadIdx.x, GroupRows(group, group_count)[i], sum);
  }
}
