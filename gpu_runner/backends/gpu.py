"""The GPU back end, written once for HIP and CUDA. Only the driver differs."""

from contextlib import suppress

from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.backends.base import Device, built_in_objection
from tilewright.gpu_runner.backends.gpu_launcher import Launcher
from tilewright.gpu_runner.backends.gpu_stopwatch import Stopwatch
from tilewright.gpu_runner.backends.reference_instance import ON_GPU, watch_over
from tilewright.gpu_runner.checks import Check, device
from tilewright.gpu_runner.drivers.base import Driver
from tilewright.gpu_runner.kernel import Addresses, Draw, Kernel
from tilewright.gpu_runner.kernels import family_versions, triton_recipe
from tilewright.gpu_runner.kernels.compiler import compiler_version
from tilewright.gpu_runner.operands.memory import Memory
from tilewright.gpu_runner.references import Reference, reference_for

# Four times the largest last-level cache, an MI300X's 256 MB. Drivers do not report that cache.
_POOL_BYTES = 1 << 30


class GpuBackend:
    def __init__(self, driver: Driver) -> None:
        self.driver, gpu, compiler = driver, driver.gpu, compiler_version()
        self._libraries = {library.family: library for library in driver.libraries}
        self.device = Device(
            backend=driver.backend,
            name=gpu.name,
            arch=gpu.arch,
            cu_count=gpu.cu_count,
            memory_bytes=gpu.memory_bytes,
            driver=gpu.driver,
            compiler=compiler,
            versions=family_versions(driver.backend, "triton", compiler, gpu.arch)
            | {name: library.version for name, library in self._libraries.items()},
        )
        self.memory = Memory(driver, min(_POOL_BYTES, gpu.memory_bytes // 32))
        self.launcher = Launcher(driver)
        self._foreseen: Instance | None = None
        self._prepared: dict[Instance, Kernel] = {}
        self.watch = watch_over(self, ON_GPU)

    def start(self) -> None:
        self._stopwatch = Stopwatch(self.driver, self.launcher, self.memory, self._prepare_foreseen)

    def objection(self, instance: Instance) -> str | None:
        return built_in_objection(self.device, instance)

    def reference(self, problem: Problem) -> Reference:
        return reference_for(problem, self.device.arch)

    def prepare(self, instance: Instance) -> Kernel:
        if library := self._libraries.get(instance.family):
            return library.prepare(instance.problem.with_row_major_c())
        ready = self._prepared.pop(instance, None)
        return ready or self.launcher.prepare(*triton_recipe(instance, self.device.arch))

    def foresee(self, instance: Instance) -> None:
        self._foreseen = instance

    def _prepare_foreseen(self) -> None:
        """Fills a wait with work that needs no device. A fault will recur in its own turn."""
        instance, self._foreseen = self._foreseen, None
        if instance and instance.family not in self._libraries:
            with suppress(Exception):
                recipe = triton_recipe(instance, self.device.arch)
                if self.launcher.has_loaded(recipe.launches):
                    self._prepared = {instance: self.launcher.prepare(*recipe)}

    def check_bytes(self, reference: Reference) -> int:
        return device.check_bytes(reference)

    def check(self, reference: Reference, addresses: Addresses) -> Check:
        return device.device_check(reference, addresses, self.memory, self.launcher.prepare)

    def time(self, kernel: Kernel, draw: Draw) -> float:
        return self._stopwatch.time(kernel, draw)
