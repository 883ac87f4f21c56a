"""Triton source, compiled ahead of time for both AMD and NVIDIA. Only the compiler imports it."""
