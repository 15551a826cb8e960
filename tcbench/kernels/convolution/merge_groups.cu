// Merges several narrow groups into one, so that they fill tensor core tiles. Each filter is extended to the
// channels of all merged groups, with zero weights for the other groups' channels. Zero times Inf is NaN, so
// repair_groups.cu runs after the convolution.
#include "common/launch.cuh"

constexpr int THREADS = 256;

struct MergeParams {
  const uint16_t* filters;
  uint16_t* merged;
  uint32_t element_count;               // of `merged`
  uint32_t group_channels, group_taps;  // of one original group; `group_taps` covers all of its filters
  uint32_t merged_groups;               // original groups per merged group
};

LAUNCH_SHAPE(merge_groups, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS) merge_groups(const MergeParams params) {
  const uint32_t index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= params.element_count) return;
  const uint32_t tap = index / (params.merged_groups * params.group_channels);
  const bool is_same_group =
      index / params.group_channels % params.merged_groups == tap / params.group_taps % params.merged_groups;
  params.merged[index] =
      is_same_group ? params.filters[tap * params.group_channels + index % params.group_channels] : 0;
}
