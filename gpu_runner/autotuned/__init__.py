"""Tunes PyTorch functions that launch Triton kernels, such as those with `@triton.autotune`."""
