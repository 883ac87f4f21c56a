"""Tunes a kernel in the user's own process, with only NumPy and their Triton and torch."""
