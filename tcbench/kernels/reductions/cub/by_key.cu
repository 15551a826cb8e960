// The kernels of cub::DeviceReduce::ReduceByKey, or with SCAN of cub::DeviceScan::InclusiveSumByKey, which
// Thrust calls and cuda.compute does not expose. They use CUB's agents and tuning. Keys are computed from
// the index, so they cost no memory traffic.
//
// `split_count` is the tile count. The workspace holds the segment count, then each tile's state, then the
// key that precedes each tile.
#include <cub/agent/agent_reduce_by_key.cuh>
#include <cub/agent/agent_scan_by_key.cuh>
#include <cub/device/dispatch/tuning/tuning_reduce_by_key.cuh>
#include <cub/device/dispatch/tuning/tuning_scan_by_key.cuh>
#include <cuda/iterator>

#include "reductions/params.cuh"

using namespace cub::detail;
using Output = Conditional<SCAN, Input, float>;
using SegmentParams = BasicSegmentParams<Output>;
using Plus = cuda::std::plus<>;
using Equal = cuda::std::equal_to<>;
using TileState = cub::ReduceByKeyScanTileState<float, int>;

struct IndexToKey {
  uint32_t segment_length;
  __device__ int operator()(int index) const { return uint32_t(index) / segment_length; }
};
struct ToFloat {
  __device__ float operator()(Input value) const { return float(value); }
};
using Keys = cuda::transform_iterator<IndexToKey, cuda::counting_iterator<int>>;
using Values = cuda::transform_iterator<ToFloat, const Input*>;

#if SCAN
constexpr auto TUNING =
    current_policy<scan_by_key::policy_selector_from_types<int, float, float, Plus>>().lookback;
#else
constexpr auto TUNING =
    current_policy<reduce_by_key::policy_selector_from_types<Plus, float, int>>().lookback;
#endif
constexpr int THREADS = TUNING.threads_per_block, ITEMS = TUNING.items_per_thread;
constexpr auto DELAY = TUNING.lookback_delay;
using Delay = delay_constructor_t<DELAY.kind, DELAY.delay, DELAY.l2_write_latency>;

struct Workspace {
  Keys keys;
  TileState tiles;
  int *segment_count, *preceding_keys;

  __device__ Workspace(const SegmentParams& params)
      : keys(cuda::counting_iterator<int>(0), {uint32_t(params.segment_length)}) {
    auto* words = static_cast<TileState::TxnWord*>(params.workspace);
    segment_count = reinterpret_cast<int*>(words);
    tiles.Init(params.split_count, words + 1, 0);
    preceding_keys = reinterpret_cast<int*>(words + 1 + TileState::TILE_STATUS_PADDING + params.split_count);
  }
};

// Reports the tile size of CUB's tuning to the host.
LAUNCH_SHAPE(get_tile_size, 1, 0)
extern "C" __global__ void get_tile_size(int* size) { *size = THREADS * ITEMS; }

LAUNCH_SHAPE(clear_tiles, 128, 0)
extern "C" __global__ void clear_tiles(const SegmentParams params) {
  Workspace workspace(params);
  workspace.tiles.InitializeStatus(params.split_count);
  const int tile = blockIdx.x * blockDim.x + threadIdx.x;
  if (SCAN && tile > 0 && tile < params.split_count)
    workspace.preceding_keys[tile] = workspace.keys[tile * THREADS * ITEMS - 1];
}

LAUNCH_SHAPE(by_key, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS) by_key(const SegmentParams params) {
  Workspace workspace(params);
  const Values values(params.x, {});
#if SCAN
  using Policy = agent_scan_by_key_policy<THREADS, ITEMS, TUNING.load_algorithm, TUNING.load_modifier,
                                          TUNING.scan_algorithm, TUNING.store_algorithm, Delay>;
  using Agent =
      scan_by_key::AgentScanByKey<Policy, Keys, Values, Output*, Equal, Plus, cub::NullType, int, float>;
  __shared__ Agent::TempStorage storage;
  Agent agent(storage, workspace.keys, workspace.preceding_keys, values, params.out, {}, {}, {});
#else
  using Policy = agent_reduce_by_key_policy<THREADS, ITEMS, TUNING.load_algorithm, TUNING.load_modifier,
                                            TUNING.scan_algorithm, Delay>;
  using Agent = reduce_by_key::AgentReduceByKey<Policy, Keys, cuda::discard_iterator, Values, float*, int*,
                                                Equal, Plus, int, float, cub::NullType>;
  __shared__ Agent::TempStorage storage;
  Agent agent(storage, workspace.keys, {}, values, params.out, workspace.segment_count, {}, {},
              cub::NullType());
#endif
  agent.ConsumeRange(params.element_count, workspace.tiles, 0);
}
