"""The CPU back end: kernels compiled by llvmlite, run on a pool of threads."""

import platform
import time
from importlib import import_module
from pathlib import Path

import llvmlite

from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.backends.base import (
    CPU_CANARY,
    DeviceInfo,
    create_monitor,
    why_built_in_unsupported,
)
from tilewright.gpu_runner.checks import OutputCheck, host
from tilewright.gpu_runner.kernel import Addresses, Kernel, OperandSupplier, Pending, finished
from tilewright.gpu_runner.kernels import family_versions, row_major
from tilewright.gpu_runner.kernels.llvm.launcher import CpuLauncher
from tilewright.gpu_runner.operands.memory import DeviceMemory, HostMemory, installed_bytes
from tilewright.gpu_runner.references import Reference, reference_for
from tilewright.gpu_runner.vendors.base import load_library
from tilewright.gpu_runner.vendors.scipy_fft import ScipyFft

_POOL_BYTES = 64 << 20  # for each tensor: twice the cache that a group of cores usually shares


def _processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


class CpuBackend:
    queue_depth = 1

    def __init__(self) -> None:
        compiler, threads = f"llvmlite-{llvmlite.__version__}", BUILT_IN_TARGETS["cpu"].cu_count
        self._libraries = {ScipyFft.family: load_library(ScipyFft, threads)}
        self.device = DeviceInfo(
            backend="cpu",
            name=_processor_name(),
            arch="cpu",
            cu_count=threads,
            memory_bytes=installed_bytes() // 2,  # the other half is left for other programs
            driver=f"{platform.system()} {platform.release()}",
            compiler=compiler,
            versions=family_versions("cpu", "llvm", compiler)
            | {name: library.version for name, library in self._libraries.items()},
        )
        self.memory = DeviceMemory(HostMemory(self.device.memory_bytes), _POOL_BYTES)
        self._launcher = CpuLauncher(threads)
        self.monitor = create_monitor(self, CPU_CANARY)

    def start(self) -> None:
        """Do nothing: the threads start during the first checked launch, which is not a sample."""

    def why_unsupported(self, instance: Instance) -> str | None:
        return why_built_in_unsupported(self.device, instance)

    def reference(self, problem: Problem) -> Reference:
        return reference_for(problem, self.device.arch)

    def prepare(self, instance: Instance) -> Kernel:
        problem, config = row_major(instance)
        if library := self._libraries.get(instance.family):
            return library.prepare(problem, config)
        module = import_module(f"tilewright.gpu_runner.kernels.llvm.{problem.op}")
        return self._launcher.prepare(module.launch_for(problem, config))

    def check_bytes(self, reference: Reference) -> int:
        return host.check_bytes(reference)

    def check(self, reference: Reference, addresses: Addresses) -> OutputCheck:
        return host.host_check(reference, addresses, self.memory)

    def queue_sample(self, kernel: Kernel, operands: OperandSupplier) -> Pending[float]:
        launches = operands()
        started = time.perf_counter_ns()
        for addresses in launches:
            kernel.launch(addresses)
        return finished((time.perf_counter_ns() - started) / 1e3 / len(launches))
