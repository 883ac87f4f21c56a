"""Keeps drivers, kernels and compilers in child processes, where a fault costs one instance."""
