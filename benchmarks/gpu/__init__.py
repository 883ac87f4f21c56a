"""Benchmarks of the runner. They need a GPU and PyTorch, but none of the pipeline's packages."""
