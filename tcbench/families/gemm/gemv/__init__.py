"""The GEMV families."""
