// Runs after a grouped convolution that multiplied other groups' channels by zero weights, which turns an Inf
// or NaN in x into NaN in those groups' outputs. Recomputes each such output from its own group alone.
//
// A span is a range of filters that were multiplied by the same channels. A non-finite value in a window
// makes all of the span's outputs non-finite there, so one filter of each span is sampled. Pixels are sampled
// too, `sample_step` apart, so that the samples' windows together cover the windows between them. With finite
// values, a thread reads its sample and exits.
#include "common/elements.cuh"

constexpr int THREADS = 256;

struct Axis {
  uint32_t input_size, output_size, tap_count, padding, stride, dilation, sample_step, sample_count;

  __device__ uint32_t get_sample_position(uint32_t sample) const {
    return min(sample * sample_step, output_size - 1);
  }

  // A sample repairs the outputs strictly between its two neighbours, so it overwrites no other sample.
  __device__ uint32_t get_repair_begin(uint32_t sample) const {
    return sample == 0 ? 0 : get_sample_position(sample - 1) + 1;
  }
  __device__ uint32_t get_repair_end(uint32_t sample) const {
    return sample + 1 == sample_count ? output_size : get_sample_position(sample + 1);
  }

  // Unsigned, so a coordinate in the leading padding wraps around and fails the upper bound check.
  __device__ uint64_t get_input_position(uint32_t output, uint32_t tap) const {
    return uint64_t(output) * stride + uint64_t(tap) * dilation - padding;
  }
};

struct RepairParams {
  const INPUT *x, *filters;
  INPUT* y;
  uint64_t sample_count;
  Axis rows, columns;
  uint32_t channel_count, filter_count, group_channels, group_filters, span_filters, is_flipped;

  __device__ INPUT* get_output_address(uint32_t image, uint32_t row, uint32_t column, uint32_t filter) const {
    const uint64_t pixel = (uint64_t(image) * rows.output_size + row) * columns.output_size + column;
    return y + pixel * filter_count + filter;
  }
};

struct Sample {
  uint32_t first_filter, column, row, image;  // `column` and `row` count samples

  __device__ Sample(const RepairParams& params, uint64_t index) {
    const uint32_t span_count = params.filter_count / params.span_filters, pixel = index / span_count;
    first_filter = index % span_count * params.span_filters;
    column = pixel % params.columns.sample_count;
    row = pixel / params.columns.sample_count % params.rows.sample_count;
    image = pixel / params.columns.sample_count / params.rows.sample_count;
  }
};

__device__ inline float compute_output(const RepairParams& params, uint32_t image, uint32_t row,
                                       uint32_t column, uint32_t filter) {
  const Axis &rows = params.rows, &columns = params.columns;
  const uint32_t tap_count = rows.tap_count * columns.tap_count;
  const uint32_t first_channel = filter / params.group_filters * params.group_channels;
  float sum = 0;
  for (uint32_t tap = 0; tap < tap_count; ++tap) {
    const uint64_t input_row = rows.get_input_position(row, tap / columns.tap_count);
    const uint64_t input_column = columns.get_input_position(column, tap % columns.tap_count);
    const bool is_inside = input_row < rows.input_size && input_column < columns.input_size;
    const uint64_t line = uint64_t(image) * rows.input_size + input_row;
    const uint64_t x_offset =
        (line * columns.input_size + input_column) * params.channel_count + first_channel;
    const uint32_t stored_tap = params.is_flipped ? tap_count - 1 - tap : tap;
    const INPUT* weights =
        params.filters + (uint64_t(filter) * tap_count + stored_tap) * params.group_channels;
#pragma unroll 1
    for (uint32_t channel = 0; channel < params.group_channels; ++channel)
      sum += (is_inside ? float(params.x[x_offset + channel]) : 0.0f) * float(weights[channel]);
  }
  return sum;
}

// Called by a whole warp. Where two samples' regions overlap, both may write an output, with the same value.
__device__ inline void repair_region(const RepairParams& params, const Sample& sample) {
  const Axis &rows = params.rows, &columns = params.columns;
  const uint32_t row_end = rows.get_repair_end(sample.row);
  const uint32_t column_end = columns.get_repair_end(sample.column);
  for (uint32_t row = rows.get_repair_begin(sample.row); row < row_end; ++row)
    for (uint32_t column = columns.get_repair_begin(sample.column); column < column_end; ++column)
      for (uint32_t offset = threadIdx.x % WARP_SIZE; offset < params.span_filters; offset += WARP_SIZE) {
        const uint32_t filter = sample.first_filter + offset;
        INPUT* output = params.get_output_address(sample.image, row, column, filter);
        if (isnan(float(*output))) *output = INPUT(compute_output(params, sample.image, row, column, filter));
      }
}

LAUNCH_SHAPE(repair_groups, THREADS, 0)
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    repair_groups(const __grid_constant__ RepairParams params) {
  const uint64_t index = uint64_t(blockIdx.x) * THREADS + threadIdx.x;
  const Sample sample(params, index);
  const INPUT* output =
      params.get_output_address(sample.image, params.rows.get_sample_position(sample.row),
                                params.columns.get_sample_position(sample.column), sample.first_filter);
  wait_for_previous_kernel();
  const bool needs_repair = index < params.sample_count && !isfinite(float(*output));
  for (uint32_t lanes = __ballot_sync(ALL_LANES, needs_repair); lanes; lanes &= lanes - 1)
    repair_region(params, Sample(params, index - threadIdx.x % WARP_SIZE + __ffs(lanes) - 1));
}
