"""The CUDA kernels and their launchers. cupy is imported on first use."""
