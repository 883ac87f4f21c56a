"""The CPU back end: kernels compiled by llvmlite, run on a pool of threads."""

import os
import platform
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from numpy.typing import NDArray

from gpu_runner.backends.base import Addresses, Device, Kernel, require_memory
from gpu_runner.kernels.llvm.launch import prepare_gemm
from gpu_runner.kernels.sources import source_hash
from gpu_runner.operands import OUTPUT, POISON, Pool, Rotation, decode, pattern, size_of
from gpu_runner.reference import Reference, row_major_instance
from workloads.families.gemm import CPU_SPLITK
from workloads.instances import Instance
from workloads.ops.base import Problem
from workloads.targets import BUILT_IN_TARGETS

_POOL_BYTES = 96 << 20  # three times the cache that a group of cores usually shares


def _processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


class CpuBackend:
    def __init__(self) -> None:
        compiler = f"llvmlite-{llvmlite.__version__}"
        self.device = Device(
            backend="cpu",
            name=_processor_name(),
            arch="cpu",
            cu_count=BUILT_IN_TARGETS["cpu"].cu_count,
            driver=f"{platform.system()} {platform.release()}",
            compiler=compiler,
            versions={CPU_SPLITK.name: f"{compiler}+{source_hash('llvm')}"},
        )
        self.threads = ThreadPoolExecutor(self.device.cu_count)
        self._memory: dict[str, tuple[NDArray[np.uint8], Pool]] = {}

    def start(self) -> None:
        """The threads start on first use, which a checked launch pays for."""

    def stage(self, problem: Problem) -> "_CpuBench":
        reference = Reference(problem)
        tensors = sum(reference.tensor_bytes.values())
        # The reference holds every tensor again in float64. Half the memory is left for others.
        installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        require_memory(tensors * (1 + 16 // size_of(reference.dtype)), installed // 2)
        return _CpuBench(self, reference)

    def memory(
        self, name: str, size: int, contents: NDArray[Any] | None = None
    ) -> tuple[NDArray[np.uint8], Pool]:
        """A buffer of at least `size` bytes, kept for later. A new one repeats `contents`."""
        if name not in self._memory or self._memory[name][1].size < size:
            self._memory.pop(name, None)
            raw = np.empty(size + 64, np.uint8)
            array = raw[-raw.ctypes.data % 64 :][:size]
            if contents is None:
                array[:] = POISON  # written, so that no launch waits for its pages
            else:
                for start in range(0, size, contents.nbytes):
                    array[start : start + contents.nbytes] = contents.view(np.uint8)[: size - start]
            self._memory[name] = array, Pool(array.ctypes.data, size)
        return self._memory[name]


class _CpuBench:
    def __init__(self, backend: CpuBackend, reference: Reference) -> None:
        self._backend, self._reference = backend, reference
        self.tolerance = reference.tolerance
        self._rotation = Rotation(reference.tensor_bytes, self._pool)
        self._expected = reference.whole()
        self._largest = float(np.abs(self._expected).max())

    def _pool(self, tensor: str, size: int) -> Pool:
        size, dtype = max(size, _POOL_BYTES), self._reference.dtype
        if tensor == OUTPUT:
            return self._backend.memory(tensor, size)[1]
        return self._backend.memory(f"{tensor} {dtype}", size, pattern(tensor, dtype))[1]

    def prepare(self, instance: Instance) -> Kernel:
        backend = self._backend
        return prepare_gemm(*row_major_instance(instance), backend.threads, backend.device.cu_count)

    def check(self, kernel: Kernel) -> tuple[float, float]:
        reference, size = self._reference, self._reference.tensor_bytes[OUTPUT]
        output = self._backend.memory(OUTPUT, size)[0][:size]
        workspace, pool = self._backend.memory("workspace", kernel.workspace_bytes)
        workspace[: kernel.workspace_bytes] = output[:] = POISON
        time_us = _clock(kernel, [self._rotation.first() | {"workspace": pool.address}])
        errors = np.abs(decode(output, reference.dtype) - self._expected)
        return time_us, reference.relative(float(errors.max()), self._largest)

    def time(self, kernel: Kernel, launches: int) -> float:
        _, pool = self._backend.memory("workspace", kernel.workspace_bytes)
        workspace = {"workspace": pool.address}
        return _clock(kernel, [self._rotation.next() | workspace for _ in range(launches)])


def _clock(kernel: Kernel, launches: list[Addresses]) -> float:
    started = time.perf_counter_ns()
    for addresses in launches:
        kernel.launch(addresses)
    return (time.perf_counter_ns() - started) / 1e3 / len(launches)
