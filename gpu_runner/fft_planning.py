"""Plans a run's FFTs in several processes before any is timed, to fill the library's cache.

cuFFT and rocFFT compile kernels when they make a plan, which takes far longer than timing it, and
cuFFT compiles only one at a time in a process. Planning uses the GPU, so unlike a build it cannot
run beside the timing.
"""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tilewright.core.built_in_families import VENDOR_CUFFT, VENDOR_HIPFFT
from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.core.instances import Instance
from tilewright.core.log import log
from tilewright.core.targets import usable_cores
from tilewright.gpu_runner.backends import open_driver
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.kernels.sources import cache_folder
from tilewright.gpu_runner.processes.compile_pool import CompilePool
from tilewright.gpu_runner.references import reference_for
from tilewright.gpu_runner.supervision.device_process import DeviceProcess
from tilewright.gpu_runner.vendors.base import NOT_INSTALLED, VendorLibrary

_FAMILIES = (VENDOR_CUFFT.name, VENDOR_HIPFFT.name)
_MAX_PROCESSES = 8  # each holds a context on the GPU
_MIN_PLANS = 32  # for each process, to repay its start


@dataclass(frozen=True)
class FftPlanJob:
    """Plans one FFT. The library's cache cannot be queried, so an empty file marks it done."""

    instance: Instance
    backend: str
    environment: tuple[tuple[str, str], ...]  # it selects the GPU
    marker: Path

    def is_built(self) -> bool:
        return self.marker.exists()

    def run(self) -> None:
        os.environ.update(self.environment)
        with suppress(CannotRun):
            reference_for(self.instance.problem, arch="")  # it refuses an invalid FFT
            library = _libraries(self.backend)[self.instance.family]
            library.prepare(self.instance.problem, self.instance.config)
        self.marker.parent.mkdir(parents=True, exist_ok=True)
        self.marker.touch()


def plan_ffts(
    process: DeviceProcess, instances: Iterable[Instance], timeout_s: float, stop: threading.Event
) -> None:
    """Plan the new FFTs on a locked device. A failure is ignored, since timing meets it again."""
    jobs = [
        FftPlanJob(i, process.device.backend, (*process.environment.items(),), marker)
        for i in instances
        if i.family in _FAMILIES and (marker := _marker(process.device, i)) and not marker.exists()
    ]
    if (count := min(_MAX_PROCESSES, usable_cores(), len(jobs) // _MIN_PLANS)) < 2:
        return
    log.info(f"Planning {len(jobs):,} FFTs")
    with CompilePool(count, timeout_s, stop) as pool, suppress(TilewrightError):
        for _, failure in pool.run_all(jobs):
            if failure:  # such as a GPU that allows only one context
                return


def _marker(device: DeviceInfo, instance: Instance) -> Path | None:
    if (version := device.versions.get(instance.family, NOT_INSTALLED)) == NOT_INSTALLED:
        return None
    name = stable_hash(device.arch, device.driver, version, instance.problem.key)
    return cache_folder() / "planned" / name


@cache
def _libraries(backend: str) -> dict[str, VendorLibrary]:
    return {library.family: library for library in open_driver(backend).libraries}
