// A kernel of known length, to check a timer against: it spins for `length_ns` of the GPU's global timer.
#include "harness/global_timer.cuh"

LAUNCH_SHAPE(spin, 1, 0)
extern "C" __global__ void spin(uint64_t length_ns) { spin_for(length_ns); }
