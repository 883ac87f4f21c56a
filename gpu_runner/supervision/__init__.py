"""Runs a plan's builds and timings in child processes, so that a fault costs one instance."""
