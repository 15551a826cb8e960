// Tile products with WMMA. Its layouts are opaque, so constants and results pass through shared memory.
// tile.cuh includes this.
#pragma once

#include <mma.h>

namespace wmma = nvcuda::wmma;

// Returns this warp's buffer for one tile, after all lanes have finished with its previous contents.
template <class T>
__device__ inline T* acquire_staging_buffer() {
  __shared__ __align__(32) float tiles[WARPS][TILE_SIZE * TILE_SIZE];
  __syncwarp();
  return reinterpret_cast<T*>(tiles[get_warp_index()]);
}

template <class Use, class T>
struct Operand {
  wmma::fragment<Use, TILE_SIZE, TILE_SIZE, TILE_SIZE, T, wmma::row_major> fragment;

  __device__ explicit Operand(const Tile& tile) {
    uint32_t* pairs = acquire_staging_buffer<uint32_t>();
#pragma unroll
    for (int i = 0; i < Tile::ENTRIES; i += 2)
      pairs[(Tile::get_row(i) * TILE_SIZE + Tile::get_column(i)) / 2] = pack_word<T>(tile.entries + i);
    __syncwarp();
    wmma::load_matrix_sync(fragment, reinterpret_cast<const T*>(pairs), TILE_SIZE);
  }

  __device__ Operand(const T* values, int row_stride) {
    wmma::load_matrix_sync(fragment, values, row_stride);
  }
};

template <class T>
using OperandA = Operand<wmma::matrix_a, T>;
template <class T>
using OperandB = Operand<wmma::matrix_b, T>;

class Accumulator {
 public:
  __device__ Accumulator() { wmma::fill_fragment(fragment, 0.0f); }

  template <class T>
  __device__ Accumulator& add_product(const OperandA<T>& left, const OperandB<T>& right) {
    wmma::mma_sync(fragment, left.fragment, right.fragment, fragment);
    return *this;
  }

  __device__ void operator+=(const Accumulator& other) {
#pragma unroll
    for (int i = 0; i < fragment.num_elements; ++i) fragment.x[i] += other.fragment.x[i];
  }

  __device__ Tile to_tile() const {
    float* staged = acquire_staging_buffer<float>();
    wmma::store_matrix_sync(staged, fragment, TILE_SIZE, wmma::mem_row_major);
    __syncwarp();
    return Tile::generate([&](int row, int column) { return staged[row * TILE_SIZE + column]; });
  }

 private:
  wmma::fragment<wmma::accumulator, TILE_SIZE, TILE_SIZE, TILE_SIZE, float> fragment;
};
