"""The GPU back end, written once for HIP and CUDA. Only the driver differs."""

from functools import partial

import numpy as np

from gpu_runner.backends.base import Device, Kernel
from gpu_runner.backends.gpu_launcher import Launcher
from gpu_runner.backends.gpu_memory import Memory
from gpu_runner.backends.gpu_stopwatch import Stopwatch
from gpu_runner.drivers.base import Driver
from gpu_runner.drivers.blas import GemmCall
from gpu_runner.kernels import gemm, support
from gpu_runner.kernels.compiler import compiler_version
from gpu_runner.kernels.sources import source_hash
from gpu_runner.operands import OUTPUT, POISON, Rotation
from gpu_runner.reference import Reference, row_major_gemm, row_major_instance
from workloads.families.base import is_vendor
from workloads.families.gemm import TRITON_SPLITK
from workloads.instances import Instance
from workloads.ops.base import Problem

_SPOT_CHECKS = 8


class GpuBackend:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        compiler = compiler_version()
        self.device = Device(
            backend=driver.backend,
            name=driver.gpu.name,
            arch=driver.gpu.arch,
            cu_count=driver.gpu.cu_count,
            driver=driver.gpu.driver,
            compiler=compiler,
            versions={
                TRITON_SPLITK.name: f"{compiler}+{source_hash('triton/gemm.py', 'gemm.py')}",
                driver.blas.family: driver.blas.version,
            },
        )

    def start(self) -> None:
        self.memory = Memory(self.driver)
        self.launcher = Launcher(self.driver)
        self.stopwatch = Stopwatch(self.driver, self.launcher, self.memory)

    def stage(self, problem: Problem) -> "_GpuBench":
        return _GpuBench(self, problem)


class _GpuBench:
    def __init__(self, backend: GpuBackend, problem: Problem) -> None:
        self._backend, self._driver, self._memory = backend, backend.driver, backend.memory
        self._gemm = row_major_gemm(problem)
        self._reference = reference = Reference(problem)
        self.tolerance = reference.tolerance

        expected_bytes = 4 * reference.output_count
        self._memory.reserve(sum(reference.tensor_bytes.values()) + expected_bytes)
        self._rotation = Rotation(
            reference.tensor_bytes, partial(self._memory.pool, dtype=reference.dtype)
        )
        self._checked = self._rotation.first() | {
            "expected": self._memory.buffer("expected", expected_bytes),
            "maxima": self._memory.buffer("maxima", 8 * support.COMPARE_GROUPS),
        }
        self._compare = backend.launcher.prepare(
            [support.compare(reference.dtype, reference.output_count)]
        )
        backend.launcher.prepare([gemm.reference(self._gemm)]).launch(self._checked)
        self._verify_reference()

    def _verify_reference(self) -> None:
        """The device works out the reference, so the host checks its corners and a few others."""
        count = self._reference.output_count
        others = np.random.default_rng(count).integers(count, size=_SPOT_CHECKS - 2)
        for index in {0, count - 1, *others.tolist()}:
            found = float(self._memory.read_fp32(self._checked["expected"] + 4 * index, 1)[0])
            right = self._reference.element(index)
            if not self._reference.relative(abs(found - right), abs(right)) <= 1e-5:
                raise ArithmeticError(f"the device's reference gives {found}, the host's {right}")

    def prepare(self, instance: Instance) -> Kernel:
        if is_vendor(instance.family):
            return Kernel(self._driver.blas.prepare(GemmCall.of(self._gemm)))
        turned = row_major_instance(instance)
        return self._backend.launcher.prepare(gemm.launches(*turned), gemm.workspace_bytes(*turned))

    def check(self, kernel: Kernel) -> tuple[float, float]:
        reference = self._reference
        addresses = self._checked | self._workspace(kernel)
        self._driver.fill(addresses[OUTPUT], POISON, reference.tensor_bytes[OUTPUT])
        if kernel.workspace_bytes:
            self._driver.fill(addresses["workspace"], POISON, kernel.workspace_bytes)
        time_us = self._backend.stopwatch.time(kernel, lambda: addresses, 1)
        self._compare.launch(addresses)
        maxima = self._memory.read_fp32(addresses["maxima"], 2 * support.COMPARE_GROUPS)
        worst_error, largest_value = maxima.reshape(-1, 2).max(axis=0).tolist()
        return time_us, reference.relative(worst_error, largest_value)

    def time(self, kernel: Kernel, launches: int) -> float:
        workspace = self._workspace(kernel)
        stopwatch = self._backend.stopwatch
        return stopwatch.time(kernel, lambda: self._rotation.next() | workspace, launches)

    def _workspace(self, kernel: Kernel) -> dict[str, int]:
        return {"workspace": self._memory.buffer("workspace", kernel.workspace_bytes)}
