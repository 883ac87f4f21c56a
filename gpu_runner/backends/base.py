"""What a back end provides. Operands, repeats and storage are written once, above it."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.files import stable_hash
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.base import Problem
from tilewright.core.ops.gemm import Gemm
from tilewright.gpu_runner.checks import OutputCheck
from tilewright.gpu_runner.kernel import Addresses, Kernel, OperandSupplier
from tilewright.gpu_runner.kernels.sources import cache_folder
from tilewright.gpu_runner.operands.memory import DeviceMemory
from tilewright.gpu_runner.references import Reference
from tilewright.gpu_runner.throttle_monitor import ThrottleMonitor


@dataclass(frozen=True)
class DeviceInfo:
    backend: str
    name: str
    arch: str
    cu_count: int
    memory_bytes: int
    driver: str
    compiler: str
    versions: Mapping[str, str]  # of each family that the back end runs


class Backend(Protocol):
    device: DeviceInfo
    memory: DeviceMemory
    monitor: ThrottleMonitor

    def start(self) -> None:
        """Get ready to time. Opening a back end only describes its device."""

    def why_unsupported(self, instance: Instance) -> str | None:
        """Why the instance must not be run, or None."""

    def reference(self, problem: Problem) -> Reference: ...

    def prepare(self, instance: Instance) -> Kernel: ...

    def prefetch(self, instance: Instance) -> None:
        """A hint that this will be prepared next."""

    def check_bytes(self, reference: Reference) -> int:
        """The memory that a check needs besides the problem's own."""

    def check(self, reference: Reference, addresses: Addresses) -> OutputCheck: ...

    def time(self, kernel: Kernel, draw: OperandSupplier) -> float:
        """The mean microseconds of a launch on each of `draw()`, which a retry calls again."""


def why_built_in_unsupported(device: DeviceInfo, instance: Instance) -> str | None:
    if instance.family not in device.versions or instance.family not in BUILT_IN_FAMILIES:
        return f"this runner has no family {instance.family}"
    return BUILT_IN_FAMILIES[instance.family].why_unsupported(instance.problem, instance.config)


# MERGED: The instance that a back end times again and again, to watch its device.


class Canary(NamedTuple):
    instance: Instance
    launches: int  # in a reading
    tolerance: float


# It needs both the matrix units and the memory. A reading outlasts the 2 ms or so that a GPU
# gives one process before it turns to another.
GPU_CANARY = Canary(
    Instance(
        Gemm(2048, 4096, 4096),
        "triton_splitk",
        Config.of(
            {"tile_m": 128, "tile_n": 128, "tile_k": 64, "stages": 2, "warps": 8, "split_k": 1}
        ),
    ),
    launches=24,
    tolerance=1.1,
)
CPU_CANARY = Canary(
    Instance(
        Gemm(256, 256, 256, "fp32"),
        "cpu_splitk",
        Config.of({"tile_m": 64, "tile_n": 64, "tile_k": 64, "split_k": 1}),
    ),
    launches=4,
    tolerance=1.5,
)


def create_monitor(backend: Backend, reference: Canary) -> ThrottleMonitor:
    instance, device = reference.instance, backend.device

    tensors = backend.reference(instance.problem).tensors

    @cache
    def kernel() -> Kernel:
        return backend.prepare(instance)

    def read() -> float:
        # Asked for each time, since a large problem frees all memory before it starts.
        addresses = {tensor.name: backend.memory.apart(tensor) for tensor in tensors}
        addresses["workspace"] = backend.memory.buffer("workspace", 0)
        return backend.time(kernel(), lambda: [addresses] * reference.launches)

    software = device.driver, device.versions[instance.family]
    name = stable_hash(socket.gethostname(), device.name, device.cu_count, software, instance.key)
    return ThrottleMonitor(read, reference.tolerance, cache_folder() / "reference" / f"{name}.json")
