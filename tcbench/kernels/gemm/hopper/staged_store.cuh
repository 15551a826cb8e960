// The default epilogue: accumulators are staged in shared memory, to be stored as full 128-byte lines of C.
//
// Each warp has buffers of 16 lines, and stores each when it is full. With USES_TMA, C's lines are 16-byte
// aligned, and the copy overlaps the next chunk and the next tile. Otherwise the warp's threads copy them.
//   By rows:     a chunk is a warp's 16 rows by 128 bytes. Warps are independent.
//   By columns:  a chunk is a row block's 64 rows by 64 columns of 16 bits. Each warp transposes its rows
//                into the buffers of all four warps, so the warpgroup synchronizes.
// With USES_TMA, the old values of C are first copied into the buffers, and updated there.
#pragma once

#include "common/async_copy.cuh"
#include "common/shared_matrices.cuh"
#include "common/words.cuh"
#include "gemm/hopper/epilogue.cuh"

template <bool USES_TMA>
struct StagedStore {
  static constexpr int LINES = WARP_ROWS, LINE_ELEMENTS = SWIZZLE_BYTES / sizeof(Output);
  static constexpr int CHUNKS = ceil_div(TILE_N, LINE_ELEMENTS), BUFFER_BYTES = LINES * SWIZZLE_BYTES;
  static constexpr int BUFFERS = STAGING_BYTES / (CONSUMER_WARPS * BUFFER_BYTES);
  static constexpr bool STAGES_OLD_C = READS_C && USES_TMA;

  alignas(1024) uint8_t buffers[BUFFERS][CONSUMER_WARPS][BUFFER_BYTES];

  __device__ void init() {}

  __device__ void fetch_c(const GemmArguments& gemm, const Tile& tile, int warp) {
    if constexpr (STAGES_OLD_C) start_loading_c(gemm, tile, warp, 0);
    if constexpr (!STAGES_OLD_C || ROW_BLOCKS * CHUNKS > BUFFERS) prefetch_c(gemm, tile);
  }

  __device__ void finish() {
    if constexpr (USES_TMA) wait_for_stores_to_read<0>();
  }

  __device__ void store(const Params& params, const EpilogueOp<Scalar>& op, const Tile& tile, int warp,
                        const Mma::Accumulators (&accumulators)[ROW_BLOCKS]) {
    static_assert(TILE_N % 16 == 0 && C_VECTOR > 0, "TILE_N must be a multiple of 16, and C_VECTOR positive");
    static_assert(!C_BY_COLUMNS || sizeof(Output) == 2, "stmatrix transposes only 16-bit elements");
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS * CHUNKS; ++i) {
      const int row_block = i / CHUNKS, start = i % CHUNKS * LINE_ELEMENTS;
      const int columns = min(LINE_ELEMENTS, TILE_N - start), row = tile.row + get_warp_row(warp, row_block);
      // A TMA box has full lines, so a partial last chunk of rows is stored without TMA.
      const bool is_tma_chunk = USES_TMA && (C_BY_COLUMNS || columns == LINE_ELEMENTS);
      if constexpr (STAGES_OLD_C) {
        if (i > 0 && i % BUFFERS == 0) start_loading_c(params.gemm, tile, warp, i);
        if (i % BUFFERS == 0) wait_for_copies<0>();
      } else if constexpr (USES_TMA) {
        if (i == 0) wait_for_stores_to_read<0>();
        else if (i >= BUFFERS) wait_for_stores_to_read<BUFFERS - 1>();
      }
      sync_writers(warp);
      stage_chunk(buffers[i % BUFFERS], warp, columns, [&](int index_in_chunk, Scalar old_value) {
        const int index = start / 2 + index_in_chunk;
        if constexpr (!STAGES_OLD_C)
          return compute_output(accumulators[row_block][index], op, params.gemm, tile.batch,
                                row + get_accumulator_row(index),
                                tile.column + get_accumulator_column(index));
        return op.apply(accumulators[row_block][index], [=] { return old_value; });
      });
      if (is_tma_chunk) fence_shared_for_async();
      sync_writers(warp);

      const uint8_t* buffer = buffers[i % BUFFERS][warp];
      const auto [line, offset] = get_chunk_origin(tile, warp, i);
      if (!C_BY_COLUMNS || warp % 4 * LINES < columns) {
        if (!is_tma_chunk)
          copy_lines(params.gemm, buffer, tile.batch, line, offset, C_BY_COLUMNS ? LINE_ELEMENTS : columns);
        else if (threadIdx.x % WARP_SIZE == 0)
          params.c.store(get_shared_address(buffer), offset, line, tile.batch);
      }
      if constexpr (USES_TMA) commit_stores();
    }
  }

 private:
  // Returns the position in C of the warp's buffer for `chunk`: the line, and the offset within it.
  __device__ static int2 get_chunk_origin(const Tile& tile, int warp, int chunk) {
    const int row_block = chunk / CHUNKS, column = tile.column + chunk % CHUNKS * LINE_ELEMENTS;
    if constexpr (C_BY_COLUMNS)
      return {column + warp % 4 * LINES, tile.row + get_warp_row(warp / 4 * 4, row_block)};
    else return {tile.row + get_warp_row(warp, row_block), column};
  }

  // Starts loading C into the warp's buffers, from `first_chunk` on. Out-of-bounds elements are never stored.
  __device__ void start_loading_c(const GemmArguments& gemm, const Tile& tile, int warp, int first_chunk) {
    constexpr int VECTOR = 16 / sizeof(Output), LANES = LINE_ELEMENTS / VECTOR;
    const int lane_line = threadIdx.x % WARP_SIZE / LANES, lane_offset = threadIdx.x % LANES * VECTOR;
    wait_for_stores_to_read<0>();
    __syncwarp();
#pragma unroll 1
    for (int chunk = first_chunk; chunk < min(first_chunk + BUFFERS, ROW_BLOCKS * CHUNKS); ++chunk) {
      const auto [line, offset] = get_chunk_origin(tile, warp, chunk);
      const uint32_t buffer = get_shared_address(buffers[chunk - first_chunk][warp]);
      const Output* source = gemm.c.at(tile.batch, 0, 0) + offset + lane_offset;
#pragma unroll
      for (int i = 0; i < LINES; i += WARP_SIZE / LANES)
        if (line + lane_line + i < get_line_count(gemm) && offset + lane_offset < get_line_length(gemm))
          copy_async(buffer + get_swizzled_offset(lane_line + i, lane_offset * sizeof(Output)),
                     source + (line + lane_line + i) * get_line_stride(gemm), 16);
    }
    commit_copies();
  }

  __device__ static int get_line_count(const GemmArguments& gemm) { return C_BY_COLUMNS ? gemm.n : gemm.m; }
  __device__ static int get_line_length(const GemmArguments& gemm) { return C_BY_COLUMNS ? gemm.m : gemm.n; }
  __device__ static int64_t get_line_stride(const GemmArguments& gemm) {
    return C_BY_COLUMNS ? gemm.c.column_stride : gemm.c.row_stride;
  }

  __device__ static void sync_writers(int warp) {
    if constexpr (C_BY_COLUMNS) NamedBarrier<WARPGROUP_SIZE>{CHUNK_STAGED + warp / 4}.wait();
    else __syncwarp();
  }

  // `compute` maps the index of an accumulator within the chunk, and C's old value there, to the output.
  template <class Compute>
  __device__ static void stage_chunk(uint8_t (*buffers)[BUFFER_BYTES], int warp, int columns,
                                     Compute compute) {
    const int lane = threadIdx.x % WARP_SIZE;
    if constexpr (sizeof(Output) == 2) {
#pragma unroll
      for (int group = 0; group < LINE_ELEMENTS / 16; ++group) {
        if (16 * group >= columns) break;
        const uint32_t line = get_shared_address(
            C_BY_COLUMNS
                ? buffers[warp / 4 * 4 + group] +
                      get_swizzled_offset(lane / 16 * 8 + lane % 8, warp % 4 * 32 + lane / 8 % 2 * 16)
                : buffers[warp] + get_swizzled_offset(lane % 16, 32 * group + lane / 16 * 16));
        uint32_t pairs[4] = {};
        if constexpr (STAGES_OLD_C) load_matrices<C_BY_COLUMNS>(pairs, line);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float outputs[] = {compute(8 * group + 2 * i, unpack_element<Output>(pairs[i], 0)),
                                   compute(8 * group + 2 * i + 1, unpack_element<Output>(pairs[i], 1))};
          pairs[i] = pack_word<Output>(outputs);
        }
        store_matrices<C_BY_COLUMNS>(pairs, line);
      }
    } else {
#pragma unroll
      for (int i = 0; i < LINE_ELEMENTS / 2; i += 2) {
        if (2 * i >= columns) break;
        auto& pair = *reinterpret_cast<Vector<Scalar, 2>*>(
            buffers[warp] + get_swizzled_offset(get_accumulator_row(i), 4 * get_accumulator_column(i)));
        const auto old_value = STAGES_OLD_C ? pair : Vector<Scalar, 2>{};
        pair = {compute(i, old_value.elements[0]), compute(i + 1, old_value.elements[1])};
      }
    }
  }

  // Adjacent lanes write adjacent vectors. The first `length` elements of each line are valid.
  __device__ static void copy_lines(const GemmArguments& gemm, const uint8_t* buffer, int batch, int line,
                                    int offset, int length) {
    constexpr int VECTOR = C_VECTOR ? C_VECTOR : 1;
    constexpr int LANES = LINE_ELEMENTS / VECTOR < WARP_SIZE ? LINE_ELEMENTS / VECTOR : WARP_SIZE;
    constexpr int LINES_PER_STEP = WARP_SIZE / LANES;
    using OutputVector = Vector<Output, VECTOR>;
    const int lane_line = threadIdx.x % WARP_SIZE / LANES, lane_offset = threadIdx.x % LANES * VECTOR;
    const int lines_left = get_line_count(gemm) - line - lane_line;
    const int elements_left = min(length, get_line_length(gemm) - offset) - lane_offset;
    const int64_t stride = get_line_stride(gemm);
    Output* target = gemm.c.at(batch, 0, 0) + (line + lane_line) * stride + offset + lane_offset;
#pragma unroll
    for (int i = 0; i < LINES; i += LINES_PER_STEP, target += LINES_PER_STEP * stride)
#pragma unroll
      for (int j = 0; j < LINE_ELEMENTS; j += LANES * VECTOR) {
        const OutputVector vector = *reinterpret_cast<const OutputVector*>(
            buffer + get_swizzled_offset(lane_line + i, (lane_offset + j) * sizeof(Output)));
        if (i < lines_left && j < elements_left) *reinterpret_cast<OutputVector*>(target + j) = vector;
      }
  }
};

using TmaStore = StagedStore<true>;
using LineStore = StagedStore<false>;
