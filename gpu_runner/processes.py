import multiprocessing

from gpu_runner.supervision.processes import Child, ChildLost  # noqa: F401

CONTEXT = multiprocessing.get_context("spawn")
