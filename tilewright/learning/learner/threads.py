"""Keeps NumPy's matrix products on one thread.

Ours are small, so more threads gain nothing, and on a busy machine they spin waiting for each
other. One thread also sums in one order, whatever the number of cores.
"""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)  # making one searches every loaded library


def one_thread() -> AbstractContextManager[object]:
    limiter: AbstractContextManager[object] = _controller().limit(limits=1, user_api="blas")
    return limiter
