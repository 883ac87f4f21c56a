"""Kernels that are never timed: the references, the comparisons with them, and a delay."""
