"""Builds, checks and launches users' GPU kernels, in Triton or in HIP or CUDA C++."""
