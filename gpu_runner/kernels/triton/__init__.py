"""Triton kernels, compiled ahead of time for both AMD and NVIDIA.

Each op's module has a function `launches_for`, which says how to build and launch its kernel. The
modules `delay`, `check_products` and `check_transforms` support timing, and are never timed.
"""
