"""Problems, implementations, cases and results. Nothing here imports CUDA."""
