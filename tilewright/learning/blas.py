"""Keeps NumPy's matrix products on one thread while a model or a policy is fitted."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any


def single_blas_thread() -> AbstractContextManager[object]:
    """Return a context in which NumPy's matrix products use one thread.

    These products are too small to gain from more, and on a busy machine the threads spin waiting
    for each other. `tilewright-lite` has no threadpoolctl, and leaves the threads as they are.
    """
    controller = _thread_controller()
    return controller.limit(limits=1, user_api="blas") if controller else nullcontext()


@cache  # making a controller is slow, since it searches every loaded library
def _thread_controller() -> Any:
    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:
        return None
    return ThreadpoolController()
