"""The back ends. Each imports its dependencies only when it is opened."""

from tilewright.core.errors import TilewrightError
from tilewright.gpu_runner.backends.base import Backend

BACKENDS = ("hip", "cuda", "cpu")

_INSTALL_HINTS = {
    "hip": "Install Tilewright's rocm extra: pip install '.[rocm]' in its checkout.",
    "cuda": "Install Tilewright's cuda extra: pip install '.[cuda]' in its checkout.",
    "cpu": "Install it: pip install llvmlite.",
}


def open_backend(name: str) -> Backend:
    try:
        if name == "cpu":
            from tilewright.gpu_runner.backends.cpu import CpuBackend

            return CpuBackend()
        from tilewright.gpu_runner.backends.gpu import GpuBackend

        if name == "hip":
            from tilewright.gpu_runner.drivers.hip import HipDriver

            return GpuBackend(HipDriver())
        from tilewright.gpu_runner.drivers.cuda import CudaDriver

        return GpuBackend(CudaDriver())
    except ModuleNotFoundError as error:
        raise TilewrightError(
            f"The {name} back end needs the Python module {error.name}. {_INSTALL_HINTS[name]}"
        ) from error
