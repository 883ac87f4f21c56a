"""Describes, builds, checks and launches users' GPU kernels, in Triton, HIP or CUDA C++."""
