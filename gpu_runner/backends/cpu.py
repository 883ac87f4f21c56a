"""The CPU back end: kernels compiled by llvmlite, run on a pool of threads."""

import platform
import time
from importlib import import_module
from pathlib import Path

import llvmlite

from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.backends.base import Device, built_in_objection
from tilewright.gpu_runner.backends.reference_instance import ON_CPU, watch_over
from tilewright.gpu_runner.checks import Check, host
from tilewright.gpu_runner.kernel import Addresses, Draw, Kernel
from tilewright.gpu_runner.kernels import family_versions, row_major
from tilewright.gpu_runner.kernels.llvm.support.threads import Threads
from tilewright.gpu_runner.operands.host import HostMemory, installed_bytes
from tilewright.gpu_runner.operands.memory import Memory
from tilewright.gpu_runner.references import Reference, reference_for
from tilewright.gpu_runner.vendors.scipy_fft import open_scipy_fft

_POOL_BYTES = 64 << 20  # for each tensor: twice the cache that a group of cores usually shares


def _processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


class CpuBackend:
    def __init__(self) -> None:
        compiler, threads = f"llvmlite-{llvmlite.__version__}", BUILT_IN_TARGETS["cpu"].cu_count
        self._libraries = {each.family: each for each in [open_scipy_fft(threads)]}
        self.device = Device(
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
        self.memory = Memory(HostMemory(self.device.memory_bytes), _POOL_BYTES)
        self._threads = Threads(threads)
        self.watch = watch_over(self, ON_CPU)

    def start(self) -> None:
        """The threads start on first use, which a checked launch pays for."""

    def objection(self, instance: Instance) -> str | None:
        return built_in_objection(self.device, instance)

    def reference(self, problem: Problem) -> Reference:
        return reference_for(problem, self.device.arch)

    def prepare(self, instance: Instance) -> Kernel:
        problem, config = row_major(instance)
        if library := self._libraries.get(instance.family):
            return library.prepare(problem)
        module = import_module(f"tilewright.gpu_runner.kernels.llvm.{problem.op}")
        return self._threads.prepare(module.recipe(problem, config))

    def foresee(self, instance: Instance) -> None:
        """Work done meanwhile would slow the very cores that are timed."""

    def check_bytes(self, reference: Reference) -> int:
        return host.check_bytes(reference)

    def check(self, reference: Reference, addresses: Addresses) -> Check:
        return host.host_check(reference, addresses, self.memory)

    def time(self, kernel: Kernel, draw: Draw) -> float:
        launches = draw()
        started = time.perf_counter_ns()
        for addresses in launches:
            kernel.launch(addresses)
        return (time.perf_counter_ns() - started) / 1e3 / len(launches)
