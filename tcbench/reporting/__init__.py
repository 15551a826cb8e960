"""Writes, reads and compares result files, and formats terminal output. No module here imports CUDA."""
