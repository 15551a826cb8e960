// A load for read-only data that is used once. It bypasses L1, so a warp should read complete sectors.
#pragma once

__device__ inline uint4 load_streaming(const void* address) {
  uint4 vector;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(vector.x), "=r"(vector.y), "=r"(vector.z), "=r"(vector.w)
               : "l"(address));
  return vector;
}
