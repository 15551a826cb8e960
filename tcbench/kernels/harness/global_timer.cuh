#pragma once

#include "common/launch.cuh"

// Ticks every 32 ns on Hopper, and every microsecond on older chips.
__device__ inline uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__device__ inline void spin_for(uint64_t length_ns) {
  const uint64_t start = nanoseconds();
  while (nanoseconds() - start < length_ns) {
  }
}
