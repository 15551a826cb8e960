// The Tensor Memory Accelerator: one thread issues an asynchronous copy of a box of a tensor.
// Loads fill out-of-bounds elements with zeros, and stores skip them.
#pragma once

#include "hopper/sync.cuh"

// The first of a range of filter windows over NHWC images: its corner, which may be in the padding, and the
// offset from each window's corner at which to read.
struct PixelAddress {
  int channel, x, y, image;
  uint16_t tap_x, tap_y;
};

// A CUtensorMap: see tcbench/cuda/tensor_map.py. It is either a 3D tiled map, of which x is
// contiguous and z is the batch, or an im2col map, which loads pixels.
struct alignas(64) TensorMap {
  uint64_t opaque[16];

  __device__ void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }

  __device__ void load(uint32_t target, const Barrier& arrived, int x, int y, int z) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(target),
        "l"(this), "r"(arrived.get_address()), "r"(x), "r"(y), "r"(z)
        : "memory");
  }

  // Reads L2 once, and writes to the same offset and signals the same barrier in each block of `block_mask`.
  __device__ void multicast(uint32_t target, const Barrier& arrived, int x, int y, int z,
                            uint16_t block_mask) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(target),
        "l"(this), "r"(arrived.get_address()), "r"(x), "r"(y), "r"(z), "h"(block_mask)
        : "memory");
  }

  // Loads a line for each window, from `first` on, continuing across rows and images.
  __device__ void load_pixels(uint32_t target, const Barrier& arrived, const PixelAddress& first) const {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(target),
        "l"(this), "r"(arrived.get_address()), "r"(first.channel), "r"(first.x), "r"(first.y),
        "r"(first.image), "h"(first.tap_x), "h"(first.tap_y)
        : "memory");
  }

  __device__ void multicast_pixels(uint32_t target, const Barrier& arrived, const PixelAddress& first,
                                   uint16_t block_mask) const {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8}, %9;" ::"r"(target),
        "l"(this), "r"(arrived.get_address()), "r"(first.channel), "r"(first.x), "r"(first.y),
        "r"(first.image), "h"(first.tap_x), "h"(first.tap_y), "h"(block_mask)
        : "memory");
  }

  __device__ void store(uint32_t source, int x, int y, int z) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(this),
        "r"(source), "r"(x), "r"(y), "r"(z)
        : "memory");
  }
};

// Commits the stores that this thread has issued since its last commit as a group, which may be empty.
__device__ inline void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Returns once all but the latest PENDING of this thread's groups have read their shared memory.
template <int PENDING>
__device__ inline void wait_for_stores_to_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}
