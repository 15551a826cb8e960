// FP32 as two fp16 terms (Ootomo and Yokota, 2022). Each row of A and column of B is scaled by a power of
// two that puts its maximum magnitude in [2^14, 2^15). An element is then high + low / LOW_TERM_SCALE, with a
// relative error of 2^-23, unless it is so small that its high term is subnormal.
#pragma once

constexpr float LOW_TERM_SCALE = 2048;

struct alignas(8) SplitRow {
  int exponent;  // the row equals the terms times 2^exponent
  // A scaled sum of at least this magnitude is accurate despite the row's subnormal high terms. It is 0 for a
  // row with none, and infinite for one that cannot be split: with Inf or NaN, or a nearly subnormal maximum.
  float min_safe_sum;
};
