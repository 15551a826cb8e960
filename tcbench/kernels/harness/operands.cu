// Stages a problem's operands before a call, and checks them after it, each in one launch.
// A region is a row-major part of an operand's storage, which has a snapshot at the same offsets. blockIdx.y
// selects the region. measure/regions.py builds the table, and measure/signs.py defines the sign terms.
#include "common/elements.cuh"

constexpr int THREADS = 256;
constexpr int ELEMENTS_PER_THREAD = 8;
constexpr int BLOCKS_PER_SM = 4;

struct SignKey {
  uint64_t vectors[VECTOR_COUNT];
};

struct SignTerms {
  struct Term {
    uint64_t vector, divisor, period;
  };
  int64_t count;
  Term terms[MAX_TERMS];
};

enum Format : int64_t { FP16, BF16, FP32, FP64, INT32, OTHER_FLOAT, OTHER_INTEGER };

struct Region {
  void *storage, *snapshot;
  const double *expected, *element_bounds;  // dense; without `expected`, the storage must equal the snapshot
  double element_bound;                     // applies without `element_bounds`
  int64_t rows, columns, row_stride, element_bytes;
  Format format;
  // A tile is 2^lane_bits threads wide. Each thread's elements are in one column, or else in one row.
  int64_t lane_bits, steps_along_rows, tiles_per_row, tile_count;
  SignTerms row_terms, column_terms;
};
static_assert(sizeof(Region) == REGION_BYTES, "Region must match REGION of measure/regions.py");

// The elements of one thread in one tile.
struct Elements {
  int64_t offset, step, dense_offset, dense_step;
  int count;
  uint32_t negated;  // a bit for each

  // Loads past `count` repeat the last element, so that all can be issued without a branch.
  __device__ int clamp(int i) const { return min(i, count - 1); }
};

// Bit i is set if the terms negate index `first + i * step`.
template <int COUNT>
__device__ uint32_t get_negated(const SignTerms& terms, const SignKey& key, uint64_t first, uint64_t step) {
  uint32_t negated = 0;
#pragma unroll 1
  for (int t = 0; t < terms.count; ++t) {
    const auto [vector, divisor, period] = terms.terms[t];
    const uint64_t signs = key.vectors[vector];
    if (divisor == 1 && period == 0) {  // the common case needs no 64-bit division for each element
      const uint32_t first_bit = first % SIGN_PERIOD, bit_step = uint32_t(step) % SIGN_PERIOD;
#pragma unroll
      for (int i = 0; i < COUNT; ++i) negated ^= (signs >> (first_bit + i * bit_step) % SIGN_PERIOD & 1) << i;
      continue;
    }
#pragma unroll 1
    for (int i = 0; i < COUNT; ++i) {
      const uint64_t group = (first + i * step) / divisor;
      negated ^= (signs >> (period ? group % period : group) % SIGN_PERIOD & 1) << i;
    }
  }
  return negated;
}

__device__ Elements locate_elements(const Region& region, const SignKey& key, uint32_t tile) {
  const int lanes = 1 << region.lane_bits, row_lanes = THREADS >> region.lane_bits;
  const bool along_rows = region.steps_along_rows;
  const int64_t tile_row = tile / uint32_t(region.tiles_per_row);
  const int64_t tile_column = tile % uint32_t(region.tiles_per_row);
  const int64_t row =
      tile_row * row_lanes * (along_rows ? ELEMENTS_PER_THREAD : 1) + (threadIdx.x >> region.lane_bits);
  const int64_t column = tile_column * lanes * (along_rows ? 1 : ELEMENTS_PER_THREAD) + (threadIdx.x & (lanes - 1));
  if (row >= region.rows || column >= region.columns) return {};

  const int step = along_rows ? row_lanes : lanes;
  const int64_t remaining = along_rows ? region.rows - row : region.columns - column;
  const uint32_t varying = get_negated<ELEMENTS_PER_THREAD>(along_rows ? region.row_terms : region.column_terms,
                                                            key, along_rows ? row : column, step);
  const uint32_t common =
      get_negated<1>(along_rows ? region.column_terms : region.row_terms, key, along_rows ? column : row, 0);
  return {row * region.row_stride + column,
          step * (along_rows ? region.row_stride : 1),
          row * region.columns + column,
          step * (along_rows ? region.columns : 1),
          ceil_div(int(min(remaining, int64_t(step * ELEMENTS_PER_THREAD))), step),
          varying ^ -common};
}

// Calls `visit` with a zero of the unsigned type that has the size of the region's elements.
template <class Visit>
__device__ void dispatch_size(const Region& region, Visit visit) {
  if (region.element_bytes == 1) visit(uint8_t());
  else if (region.element_bytes == 2) visit(uint16_t());
  else if (region.element_bytes == 4) visit(uint32_t());
  else visit(uint64_t());
}

// In shared memory, the compiler need not reload the region after each global store.
__device__ const Region& load_region(const Region* regions) {
  __shared__ Region region;
  constexpr int WORDS = sizeof(Region) / sizeof(uint64_t);
  static_assert(WORDS <= THREADS, "each thread copies at most one word");
  if (threadIdx.x < WORDS)
    reinterpret_cast<uint64_t*>(&region)[threadIdx.x] =
        reinterpret_cast<const uint64_t*>(regions + blockIdx.y)[threadIdx.x];
  __syncthreads();
  return region;
}

template <class Bits>
__device__ void stage_elements(const Region& region, const Elements& elements) {
  constexpr Bits SIGN_BIT = Bits(1) << (8 * sizeof(Bits) - 1);
  const bool is_integer = region.format == INT32 || region.format == OTHER_INTEGER;
  const bool has_terms = region.row_terms.count || region.column_terms.count;
  Bits* storage = static_cast<Bits*>(region.storage) + elements.offset;
  Bits* snapshot = static_cast<Bits*>(region.snapshot) + elements.offset;
  Bits values[ELEMENTS_PER_THREAD];
#pragma unroll
  for (int i = 0; i < ELEMENTS_PER_THREAD; ++i) values[i] = __ldcs(snapshot + elements.clamp(i) * elements.step);
#pragma unroll
  for (int i = 0; i < ELEMENTS_PER_THREAD; ++i) {
    if (i >= elements.count) break;
    if (elements.negated >> i & 1) values[i] = is_integer ? -values[i] : values[i] ^ SIGN_BIT;
    storage[i * elements.step] = values[i];
    if (has_terms) __stcs(snapshot + i * elements.step, values[i]);
  }
}

// Negates the snapshot's elements that `key` selects, and copies the snapshot to the storage.
LAUNCH_SHAPE(stage_operands, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    stage_operands(const Region* regions, const __grid_constant__ SignKey key) {
  const Region& region = load_region(regions);
#pragma unroll 1
  for (uint32_t tile = blockIdx.x; tile < region.tile_count; tile += gridDim.x)
    if (const Elements elements = locate_elements(region, key, tile); elements.count)
      dispatch_size(region, [&](auto zero) { stage_elements<decltype(zero)>(region, elements); });
}

__device__ inline double make_nan() { return __longlong_as_double(-1); }

template <class Bits>
__device__ bool has_changes(const Region& region, const Elements& elements) {
  const Bits* storage = static_cast<const Bits*>(region.storage) + elements.offset;
  const Bits* snapshot = static_cast<const Bits*>(region.snapshot) + elements.offset;
  Bits difference = 0;
#pragma unroll
  for (int i = 0; i < ELEMENTS_PER_THREAD; ++i) {
    const int64_t offset = elements.clamp(i) * elements.step;
    difference |= storage[offset] ^ __ldcs(snapshot + offset);
  }
  return difference;
}

template <class T>
__device__ double sum_squared_errors(const Region& region, const Elements& elements) {
  const T* storage = static_cast<const T*>(region.storage) + elements.offset;
  double sum = 0;
#pragma unroll 4
  for (int i = 0; i < ELEMENTS_PER_THREAD; ++i) {
    const int64_t dense_offset = elements.dense_offset + elements.clamp(i) * elements.dense_step;
    const double output = convert<double>(storage[elements.clamp(i) * elements.step]);
    const double bound = region.element_bounds ? __ldcs(region.element_bounds + dense_offset) : region.element_bound;
    const double error = fabs((elements.negated >> i & 1 ? -output : output) - __ldcs(region.expected + dense_offset));
    sum += i >= elements.count ? 0 : error <= bound ? error * error : make_nan();
  }
  return sum;
}

__device__ double check_elements(const Region& region, const Elements& elements) {
  if (!region.expected) {
    bool is_changed;
    dispatch_size(region, [&](auto zero) { is_changed = has_changes<decltype(zero)>(region, elements); });
    return is_changed ? make_nan() : 0;
  }
  switch (region.format) {
    case FP16: return sum_squared_errors<__half>(region, elements);
    case BF16: return sum_squared_errors<__nv_bfloat16>(region, elements);
    case FP32: return sum_squared_errors<float>(region, elements);
    case FP64: return sum_squared_errors<double>(region, elements);
    case INT32: return sum_squared_errors<int32_t>(region, elements);
    default: return make_nan();
  }
}

// Adds each region's squared errors to its total. The total becomes NaN if an element exceeds its bound, or if
// a region without expected values differs from its snapshot.
LAUNCH_SHAPE(check_operands, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    check_operands(const Region* regions, const __grid_constant__ SignKey key, double* totals) {
  const Region& region = load_region(regions);
  double sum = 0;
#pragma unroll 1
  for (uint32_t tile = blockIdx.x; tile < region.tile_count; tile += gridDim.x)
    if (const Elements elements = locate_elements(region, key, tile); elements.count)
      sum += check_elements(region, elements);
  for (int distance = WARP_SIZE / 2; distance; distance /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
  if (threadIdx.x % WARP_SIZE == 0 && sum != 0) atomicAdd(totals + blockIdx.y, sum);
}
