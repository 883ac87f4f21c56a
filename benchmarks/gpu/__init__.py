"""Benchmarks of the runner. They need a GPU and PyTorch, and none of the pipeline's packages."""
