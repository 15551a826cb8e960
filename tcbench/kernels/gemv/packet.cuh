// A packet is the PACKET_SIZE elements of a row that one load reads: at most 16 bytes, aligned to its size.
#pragma once

#include "common/streaming.cuh"
#include "gemv/arguments.cuh"

constexpr int PACKET_BYTES = PACKET_SIZE * sizeof(Input);
static_assert(PACKET_BYTES <= 16 && (PACKET_SIZE & (PACKET_SIZE - 1)) == 0,
              "PACKET_SIZE must be a power of two, up to 16 bytes");
static_assert(!RAGGED || PACKET_BYTES == 16, "ragged rows require 16-byte packets");

// Holds raw bits: unpacking directly after the load would stall on it and delay the following loads.
class Packet {
  using NarrowBits = Conditional<PACKET_BYTES == 4, uint32_t, uint16_t>;
  using Bits = Conditional<PACKET_BYTES == 16, uint4, Conditional<PACKET_BYTES == 8, uint2, NarrowBits>>;
  Bits bits = {};

 public:
  // For x, which every row reuses.
  __device__ void load(const Input* source) { bits = __ldg(reinterpret_cast<const Bits*>(source)); }

  // For A, which is read once. BYPASSES_L1, for 16-byte packets only, reserves L1 for x.
  __device__ void load_matrix_packet(const Input* source) {
#if BYPASSES_L1
    bits = load_streaming(source);
#else
    load(source);
#endif
  }

  __device__ Accumulator operator[](int index) const {
    Input elements[PACKET_SIZE];
    memcpy(elements, &bits, PACKET_BYTES);
    return convert<Accumulator>(elements[index]);
  }
};

// Makes `address` opaque to the compiler, which would otherwise recompute it with 64-bit multiplications for
// each load and so delay the loads.
__device__ inline const Input* materialize_address(const Input* address) {
  asm("" : "+l"(address));
  return address;
}

// Returns the number of elements between the previous packet boundary and `element`.
__device__ inline uint32_t get_misalignment(const Input* element) {
  return uint32_t(reinterpret_cast<uint64_t>(element)) % PACKET_BYTES / sizeof(Input);
}
