// The arithmetic that maps an accumulator to an output value. Each kernel does its own loads and stores.
#pragma once

#include "common/launch.cuh"

template <class Scalar>
struct EpilogueOp {
  Scalar alpha, beta;

  // With beta = 0, the output's old value must not be used: it may be NaN.
  __device__ bool needs_old_value() const { return beta != 0; }

  // Copies `*source` to `values` if old values are needed. Branching on `needs_old_value()` instead makes
  // the compiler emit longer code for the vector stores.
  template <class T>
  __device__ void load_old_values(T& values, const T* source) const {
    if (beta != 0) values = *source;
  }

  __device__ Scalar apply(Scalar accumulator) const { return alpha * accumulator; }

  // Calls `load_old_value` only if the value is needed and `has_old_value`.
  template <class Load>
  __device__ Scalar apply(Scalar accumulator, Load load_old_value, bool has_old_value = true) const {
    Scalar result = apply(accumulator);
    if (needs_old_value() && has_old_value) result += beta * load_old_value();
    return result;
  }
};
