// The kernel of cub::DeviceSegmentedScan, which cuda.compute does not expose. It uses CUB's agent and tuning,
// with one block per segment.
#include <cub/device/dispatch/kernels/kernel_segmented_scan.cuh>

#include "reductions/params.cuh"

namespace scan = cub::detail::segmented_scan;

using SegmentParams = BasicSegmentParams<Input>;

struct Policy {
  constexpr auto operator()() const {
    return cub::detail::current_policy<scan::policy_selector_from_types<float>>();
  }
};
constexpr int THREADS = Policy()().block.threads_per_block;
using Agent =
    scan::agent_segmented_scan<Policy, const Input*, Input*, int, cuda::std::plus<>, cub::NullType, float>;

LAUNCH_SHAPE(scan_by_offsets, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS) scan_by_offsets(const SegmentParams params) {
  __shared__ Agent::TempStorage storage;
  const int64_t begin = blockIdx.x * params.segment_length;
  Agent(storage, params.x + begin, params.out + begin, {}, {})
      .scan_one_segment(0, min(params.segment_length, params.element_count - begin), 0);
}
