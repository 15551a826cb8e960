// Wrappers for Hopper's barrier, cluster and fence instructions.
#pragma once

#include "common/launch.cuh"

constexpr int WARPGROUP_SIZE = 4 * WARP_SIZE;

// The shuffle tells the compiler that the result is warp-uniform, so derived values use uniform registers.
__device__ inline int get_uniform_warp_index() { return __shfl_sync(ALL_LANES, threadIdx.x / WARP_SIZE, 0); }

// Returns true in one lane of the warp, the same one each time.
__device__ inline bool elect_one() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// Reallocate registers between warpgroups. Every thread of a warpgroup must make the call.
template <int REGISTERS>
__device__ inline void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}
template <int REGISTERS>
__device__ inline void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// Makes this thread's ordinary stores to shared memory visible to TMA and wgmma.
__device__ inline void fence_shared_for_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Makes barriers that this thread has initialised visible to TMA, and to a cluster after its next barrier.
__device__ inline void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// A split barrier over all threads of a cluster. It does not order ordinary stores.
__device__ inline void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The full barrier, after which each block sees the other blocks' stores.
__device__ inline void cluster_sync() {
  asm volatile("barrier.cluster.arrive.release;" ::: "memory");
  cluster_wait();
}

// One of a block's 16 barriers, over COUNT threads. A warp either waits at it or arrives without waiting.
template <int COUNT>
struct NamedBarrier {
  int id;

  __device__ void arrive() const { asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(COUNT) : "memory"); }
  __device__ void wait() const { asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(COUNT) : "memory"); }
};

// Maps `address` in this block's shared memory to the same offset in block `rank` of the cluster.
__device__ inline uint32_t map_to_block(uint32_t address, int rank) {
  uint32_t remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

__device__ inline uint32_t load_from_block(int rank, const uint32_t* word) {
  uint32_t value;
  asm volatile("ld.shared::cluster.u32 %0, [%1];"
               : "=r"(value)
               : "r"(map_to_block(get_shared_address(word), rank))
               : "memory");
  return value;
}

// An mbarrier. A phase completes when all its expected arrivals and bytes have been counted.
struct Barrier {
  uint64_t state;

  __device__ uint32_t get_address() const { return get_shared_address(&state); }

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(get_address()), "r"(arrivals) : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(get_address()) : "memory");
  }

  __device__ void arrive_in_block(int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(map_to_block(get_address(), rank))
                 : "memory");
  }

  __device__ void arrive_expect_tx(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(get_address()), "r"(bytes)
                 : "memory");
  }

  // Returns once the phase with this parity has completed.
  // Compile with -DBOUND_WAITS while changing a protocol: a deadlock then traps within about a second.
  __device__ void wait(uint32_t parity) const {
#ifdef BOUND_WAITS
    if (try_wait(parity)) return;
    const long long start = clock64();
    while (!try_wait(parity))
      if (clock64() - start > 2'000'000'000) asm volatile("trap;");
#else
    while (!try_wait(parity)) {
    }
#endif
  }

 private:
  __device__ bool try_wait(uint32_t parity) const {
    uint32_t is_complete;
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(is_complete)
        : "r"(get_address()), "r"(parity)
        : "memory");
    return is_complete;
  }
};

// Writes a float, a double or a uint4 into block `rank`, and counts its bytes on that block's `barrier`.
template <class T>
__device__ inline void send_to_block(int rank, const void* target, T value, const Barrier& barrier) {
  const uint32_t remote_target = map_to_block(get_shared_address(target), rank);
  const uint32_t remote_barrier = map_to_block(barrier.get_address(), rank);
#define SEND(type, operands, ...)                                                                    \
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes." type " [%0], " operands \
               ", [%1];" ::"r"(remote_target),                                                       \
               "r"(remote_barrier), __VA_ARGS__                                                      \
               : "memory")
  if constexpr (is_same<T, float>) SEND("b32", "%2", "r"(__float_as_uint(value)));
  else if constexpr (is_same<T, double>) SEND("b64", "%2", "l"(__double_as_longlong(value)));
  else SEND("v4.b32", "{%2, %3, %4, %5}", "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w));
#undef SEND
}

// A position in a ring of SIZE buffers. `phase` counts the wraparounds, and so the phases of their barriers.
template <int SIZE>
struct RingPosition {
  int index = 0;
  uint32_t phase = 0;

  __device__ void advance() {
    if (++index == SIZE) index = 0, ++phase;
  }

  __device__ void skip(uint32_t count) {
    phase += (index + count) / SIZE;
    index = (index + count) % SIZE;
  }
};
