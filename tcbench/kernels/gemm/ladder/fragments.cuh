// The WMMA fragments: 16 x 16 matrices in a warp's registers, in an opaque layout.
#pragma once

#include <mma.h>

#include "gemm/arguments.cuh"

namespace wmma = nvcuda::wmma;

constexpr int FRAGMENT_SIZE = 16;  // M, N and K of one WMMA operation

using FragmentA = wmma::fragment<wmma::matrix_a, FRAGMENT_SIZE, FRAGMENT_SIZE, FRAGMENT_SIZE, Input,
                                 Conditional<A_K_MAJOR, wmma::row_major, wmma::col_major>>;
using FragmentB = wmma::fragment<wmma::matrix_b, FRAGMENT_SIZE, FRAGMENT_SIZE, FRAGMENT_SIZE, Input,
                                 Conditional<B_K_MAJOR, wmma::col_major, wmma::row_major>>;
using FragmentC = wmma::fragment<wmma::accumulator, FRAGMENT_SIZE, FRAGMENT_SIZE, FRAGMENT_SIZE, Accumulator>;
