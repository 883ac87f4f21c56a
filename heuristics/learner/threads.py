"""Keeps NumPy's matrix products on one thread.

Ours are small, so more threads gain nothing, and on a busy machine they spin waiting for each
other. One thread also sums in one order, whatever the number of cores.
"""

import ctypes
import importlib
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def one_thread() -> Iterator[None]:
    """Does nothing unless NumPy uses the OpenBLAS that comes in its wheels."""
    try:
        blas = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
        before = blas.scipy_openblas_get_num_threads64_()
    except (ImportError, OSError, AttributeError):
        before = 0
    if before:
        blas.scipy_openblas_set_num_threads64_(1)
    try:
        yield
    finally:
        if before:
            blas.scipy_openblas_set_num_threads64_(before)
