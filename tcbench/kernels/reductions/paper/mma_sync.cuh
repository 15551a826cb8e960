// Tile products with mma.sync. Its layouts are documented, so constants and results never leave registers.
// tile.cuh includes this.
#pragma once

#include "reductions/instructions.cuh"

template <class T>
struct OperandA {
  uint32_t words[4];

  __device__ explicit OperandA(const Tile& tile) {
#pragma unroll
    for (int w = 0; w < 4; ++w) words[w] = pack_word<T>(tile.entries + 2 * w);
  }

  __device__ OperandA(const T* values, int row_stride) {
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      const T* pair = values + int64_t(Tile::get_row(2 * w)) * row_stride + Tile::get_column(2 * w);
      words[w] = __ldg(reinterpret_cast<const uint32_t*>(pair));
    }
  }
};

// A word of operand B packs two elements of a column, so each 8×8 quadrant is transposed.
template <class T>
struct OperandB {
  uint32_t words[4];

  template <class... Source>
  __device__ explicit OperandB(const Source&... source) {
    const OperandA<T> rows(source...);
#pragma unroll
    for (int w = 0; w < 4; ++w) words[w] = movmatrix_trans(rows.words[w]);
  }
};

class Accumulator {
 public:
  template <class T>
  __device__ Accumulator& add_product(const OperandA<T>& left, const OperandB<T>& right) {
    mma<T>(halves[0], left.words, right.words[0], right.words[1]);
    mma<T>(halves[1], left.words, right.words[2], right.words[3]);
    return *this;
  }

  __device__ void operator+=(const Accumulator& other) {
#pragma unroll
    for (int i = 0; i < Tile::ENTRIES; ++i) halves[i / 4][i % 4] += other.halves[i / 4][i % 4];
  }

  __device__ Tile to_tile() const {
    Tile tile;
#pragma unroll
    for (int i = 0; i < Tile::ENTRIES; ++i) tile.entries[i] = halves[i / 4][i % 4];
    return tile;
  }

 private:
  float halves[2][4] = {};  // columns 0 to 7, and 8 to 15
};
