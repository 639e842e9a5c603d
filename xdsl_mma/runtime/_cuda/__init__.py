"""NVIDIA GPUs, through the CUDA driver and NVIDIA's bindings for it."""
