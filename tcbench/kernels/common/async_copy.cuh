// Asynchronous copies from global to shared memory that bypass registers (cp.async, from sm_80).
#pragma once

#include "common/launch.cuh"

// Starts a copy of SIZE bytes to shared memory: `bytes` bytes from `source`, followed by zeros.
template <int SIZE = 16>
__device__ inline void copy_async(uint32_t destination, const void* source, int bytes) {
#define COPY(cache)                                                                                \
  asm volatile("cp.async." cache ".shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(destination), \
               "l"(source), "n"(SIZE), "r"(bytes)                                                  \
               : "memory")
  if constexpr (SIZE == 16) COPY("cg");  // only 16-byte copies can bypass L1
  else COPY("ca");
#undef COPY
}

// Commits this thread's uncommitted copies as one group.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most the PENDING most recent groups of this thread are incomplete.
template <int PENDING>
__device__ inline void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
