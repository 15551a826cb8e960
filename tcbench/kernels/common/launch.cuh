// Types, constants and launch helpers for all kernels.
#pragma once

using int8_t = signed char;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned int;
using int64_t = long long;
using uint64_t = unsigned long long;

constexpr int WARP_SIZE = 32;
constexpr uint32_t ALL_LANES = 0xffffffff;

// The maximum shared memory per block, with opt-in.
#if __CUDA_ARCH__ == 750
constexpr int MAX_SHARED_BYTES = 64 * 1024;
#elif __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 870
constexpr int MAX_SHARED_BYTES = 163 * 1024;
#elif __CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1200
constexpr int MAX_SHARED_BYTES = 227 * 1024;
#else
constexpr int MAX_SHARED_BYTES = 99 * 1024;
#endif

// Declares a kernel's block size and dynamic shared memory, which the launcher reads from the module.
#define LAUNCH_SHAPE(entry, threads, shared_bytes)                                           \
  static_assert((shared_bytes) <= MAX_SHARED_BYTES, "too much shared memory for this chip"); \
  extern "C" {                                                                               \
  __device__ int entry##_launch_shape[2] = {int(threads), int(shared_bytes)};                \
  }

// Declares clusters of CLUSTER blocks. With CLUSTER = 1 it is empty, so the kernel runs on any GPU.
#if CLUSTER > 1
#define CLUSTER_SHAPE(x, y) __cluster_dims__(x, y, 1)
#else
#define CLUSTER_SHAPE(x, y)
#endif

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <bool CONDITION, class Then, class Else>
struct ConditionalType {
  using Type = Then;
};
template <class Then, class Else>
struct ConditionalType<false, Then, Else> {
  using Type = Else;
};
template <bool CONDITION, class Then, class Else>
using Conditional = typename ConditionalType<CONDITION, Then, Else>::Type;

// Correct up to the maximum value of T, where adding `divisor - 1` would overflow.
template <class T>
__host__ __device__ constexpr T ceil_div(T dividend, int divisor) {
  return dividend / divisor + (dividend % divisor != 0);
}

__device__ inline uint32_t get_shared_address(const void* pointer) {
  return uint32_t(__cvta_generic_to_shared(pointer));
}

// Programmatic dependent launch. A kernel launched with `early` may start once the previous kernel allows it,
// and must wait for that kernel to complete before it accesses memory. Without `early`, both are no-ops.
__device__ inline void allow_dependent_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
