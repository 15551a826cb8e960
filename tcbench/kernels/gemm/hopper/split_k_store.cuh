// The epilogue of a cluster that splits K.
//
// A tile is divided into subtiles of 16 x 8, and each block owns a range of them. Every block sends each
// subtile of its partial sums to the owner, which adds them in a fixed order and stores the result. The
// receive buffer is used once, so the cluster processes only one tile.
#pragma once

#include "gemm/hopper/epilogue.cuh"

struct SplitKStore {
  static constexpr int SUBTILES_N = TILE_N / 8, SUBTILES = TILE_M / WARP_ROWS * SUBTILES_N;
  static constexpr int MAX_OWNED = ceil_div(SUBTILES, CLUSTER_K);  // the last blocks may have fewer, or none

  // Indexed by subtile, sender, column pair and row modulo 8, so that neither side has bank conflicts.
  Vector<Scalar, 4> received[MAX_OWNED][CLUSTER_K][4][8];
  Barrier arrived;  // expects one initial arrival and the bytes of all owned subtiles

  __device__ static int count_owned_subtiles() {
    return max(0, min(MAX_OWNED, SUBTILES - get_rank_k() * MAX_OWNED));
  }

  __device__ void init() {
    arrived.init(1);
    arrived.arrive_expect_tx(count_owned_subtiles() * sizeof(received[0]));
  }

  __device__ void fetch_c(const GemmArguments& gemm, const Tile& tile, int) { prefetch_c(gemm, tile); }
  __device__ void finish() {}

  __device__ void store(const Params& params, const EpilogueOp<Scalar>& op, const Tile& tile, int warp,
                        const Mma::Accumulators (&accumulators)[ROW_BLOCKS]) {
    cluster_wait();  // all blocks have started and initialized their barriers
    send_partials(warp, accumulators);
    arrived.wait(0);
#pragma unroll
    for (int first = 0; first < MAX_OWNED; first += CONSUMER_WARPS * 4) {
      const int owned_index = first + threadIdx.x / 8;
      if (owned_index < count_owned_subtiles())
        reduce_and_store(params.gemm, op, tile, owned_index, threadIdx.x % 8);
    }
  }

 private:
  __device__ void send_partials(int warp, const Mma::Accumulators (&accumulators)[ROW_BLOCKS]) {
    const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
    for (int row_block = 0; row_block < ROW_BLOCKS; ++row_block)
#pragma unroll
      for (int index_n = 0; index_n < SUBTILES_N; ++index_n) {
        const uint32_t subtile = get_warp_row(warp, row_block) / WARP_ROWS * SUBTILES_N + index_n;
        Vector<Scalar, 4> partial;
        for (int i = 0; i < 4; ++i) partial.elements[i] = accumulators[row_block][4 * index_n + i];
        send_to_block(subtile / MAX_OWNED, &received[subtile % MAX_OWNED][get_rank_k()][lane % 4][lane / 4],
                      *reinterpret_cast<uint4*>(&partial), arrived);
      }
  }

  // A thread reduces two full rows of a subtile: `row` and `row` + 8.
  __device__ void reduce_and_store(const GemmArguments& gemm, const EpilogueOp<Scalar>& op, const Tile& tile,
                                   int owned_index, int row) {
    Scalar rows[2][8] = {};
#pragma unroll
    for (int sender = 0; sender < CLUSTER_K; ++sender)
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const Vector<Scalar, 4> partial = received[owned_index][sender][pair][row];
        for (int i = 0; i < 4; ++i) rows[i / 2][2 * pair + i % 2] += partial.elements[i];
      }
    const uint32_t subtile = get_rank_k() * MAX_OWNED + owned_index;
    for (int half = 0; half < 2; ++half)
      store_row_range(gemm, op, tile.batch, tile.row + subtile / SUBTILES_N * WARP_ROWS + 8 * half + row,
                      tile.column + subtile % SUBTILES_N * 8, rows[half]);
  }
};
