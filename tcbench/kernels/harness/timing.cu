// The kernels that surround a timed call.
#include "harness/global_timer.cuh"

// Holds the stream until the host has queued the whole call and written `ticket`, so that the gaps between
// the call's launches are the device's own. The limit frees a call that synchronises.
LAUNCH_SHAPE(tcbench_sample_block, 1, 0)
extern "C" __global__ void tcbench_sample_block(const volatile uint64_t* host_ticket, uint64_t ticket,
                                               uint64_t limit_ns) {
  const uint64_t start = nanoseconds();
  while (*host_ticket < ticket && nanoseconds() - start < limit_ns) {
  }
}

// These mark, among CUPTI's records, where a sample's activities begin and end.
LAUNCH_SHAPE(tcbench_sample_begin, 1, 0)
extern "C" __global__ void tcbench_sample_begin() {}
LAUNCH_SHAPE(tcbench_sample_end, 1, 0)
extern "C" __global__ void tcbench_sample_end() {}

// Measures the duration of a launch alone.
LAUNCH_SHAPE(empty, 1, 0)
extern "C" __global__ void empty() {}
