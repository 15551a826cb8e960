// The epilogue: stores a warp's accumulators to C through shared memory, 16 rows at a time.
//
// An accumulator fragment distributes each row over several lanes. From a row-major copy, adjacent lanes can
// write adjacent elements of C and check their bounds.
#pragma once

#include "gemm/arguments.cuh"

template <int COLUMNS>
struct alignas(32) Subtile {
  static constexpr int ROWS = 16;
  static constexpr int STRIDE = COLUMNS + 8;  // padded so that successive rows start in different banks

  Accumulator accumulators[ROWS][STRIDE];

  // All lanes call this after writing `accumulators`, and may overwrite them once it returns.
  __device__ void store(const GemmArguments& arguments, const GemmEpilogueOp& epilogue_op, int batch, int row,
                        int column) const {
    const int row_count = min(ROWS, arguments.m - row), column_count = min(COLUMNS, arguments.n - column);
    const Matrix<Output> c = {arguments.c.at(batch, row, column), arguments.c.row_stride,
                              arguments.c.column_stride, 0};
    const bool is_aligned = c.column_stride == 1 && c.row_stride % VECTOR_LENGTH == 0 &&
                            reinterpret_cast<uint64_t>(c.data) % sizeof(Outputs) == 0;
    __syncwarp();
    if (is_aligned && column_count % VECTOR_LENGTH == 0)
      store_vectors(c, epilogue_op, row_count, column_count);
    else store_elements(c, epilogue_op, row_count, column_count);
    __syncwarp();
  }

 private:
  static constexpr int VECTOR_LENGTH = 16 / sizeof(Output);
  using Outputs = Vector<Output, VECTOR_LENGTH>;

  __device__ void store_vectors(const Matrix<Output>& c, const GemmEpilogueOp& epilogue_op, int row_count,
                                int column_count) const {
    constexpr int LANES_PER_ROW = COLUMNS / VECTOR_LENGTH, ROWS_PER_PASS = WARP_SIZE / LANES_PER_ROW;
    static_assert(WARP_SIZE % LANES_PER_ROW == 0 && ROWS % ROWS_PER_PASS == 0,
                  "passes must cover the subtile");
    const int lane = threadIdx.x % WARP_SIZE, column = lane % LANES_PER_ROW * VECTOR_LENGTH;
#pragma unroll
    for (int pass = 0; pass < ROWS / ROWS_PER_PASS; ++pass) {
      const int row = pass * ROWS_PER_PASS + lane / LANES_PER_ROW;
      if (row >= row_count || column >= column_count) continue;
      const auto vector =
          *reinterpret_cast<const Vector<Accumulator, VECTOR_LENGTH>*>(&accumulators[row][column]);
      Outputs* destination = reinterpret_cast<Outputs*>(c.data + row * c.row_stride + column);
      Outputs outputs = {};
      epilogue_op.load_old_values(outputs, destination);
#pragma unroll
      for (int i = 0; i < VECTOR_LENGTH; ++i)
        outputs.elements[i] = epilogue_op.apply(convert<Scalar>(vector.elements[i]), &outputs.elements[i]);
      *destination = outputs;
    }
  }

  __device__ void store_elements(const Matrix<Output>& c, const GemmEpilogueOp& epilogue_op, int row_count,
                                 int column_count) const {
#pragma unroll 1
    for (int i = threadIdx.x % WARP_SIZE; i < max(row_count, 0) * COLUMNS; i += WARP_SIZE) {
      const int row = i / COLUMNS, column = i % COLUMNS;
      if (column >= column_count) continue;
      Output* destination = c.at(0, row, column);
      *destination = epilogue_op.apply(convert<Scalar>(accumulators[row][column]), destination);
    }
  }
};
