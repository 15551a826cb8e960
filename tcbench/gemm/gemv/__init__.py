"""The GEMV kernels' launch configuration and planner."""
