"""The back ends. Each imports its dependencies only when it is opened."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tilewright.core.errors import TilewrightError
from tilewright.gpu_runner.backends.base import Backend

if TYPE_CHECKING:
    from tilewright.gpu_runner.drivers.base import Driver

BACKENDS = ("hip", "cuda", "cpu")

_INSTALL_HINTS = {
    "hip": "Install Tilewright's rocm extra: pip install '.[rocm]' in its checkout.",
    "cuda": "Install Tilewright's cuda extra: pip install '.[cuda]' in its checkout.",
    "cpu": "Install it: pip install llvmlite.",
}


def open_backend(name: str) -> Backend:
    with _explaining_missing_modules(name):
        if name == "cpu":
            from tilewright.gpu_runner.backends.cpu import CpuBackend

            return CpuBackend()
        from tilewright.gpu_runner.backends.gpu import GpuBackend

        return GpuBackend(open_driver(name))


def open_driver(name: str) -> "Driver":
    """Open the first visible GPU through HIP or CUDA."""
    with _explaining_missing_modules(name):
        if name == "hip":
            from tilewright.gpu_runner.drivers.hip import HipDriver

            return HipDriver()
        from tilewright.gpu_runner.drivers.cuda import CudaDriver

        return CudaDriver()


@contextmanager
def _explaining_missing_modules(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise TilewrightError(
            f"The {name} back end needs the Python module {error.name}. {_INSTALL_HINTS[name]}"
        ) from error
