"""The interface of a back end, and the parts that all back ends share."""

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
from tilewright.gpu_runner.kernel import Addresses, Kernel, OperandSupplier, Pending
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
    """Runs instances on one device. Operands, repeats and storage are handled by its callers."""

    device: DeviceInfo
    memory: DeviceMemory
    monitor: ThrottleMonitor
    queue_depth: int  # how many instances may have a check or a sample queued at one time

    def start(self) -> None:
        """Prepare for timing. Until this is called, a back end only describes its device."""

    def why_unsupported(self, instance: Instance) -> str | None:
        """Return why the instance cannot be run, or None if it can."""

    def reference(self, problem: Problem) -> Reference: ...

    def prepare(self, instance: Instance) -> Kernel: ...

    def check_bytes(self, reference: Reference) -> int:
        """Return the memory that a check needs on top of the problem's tensors."""

    def check(self, reference: Reference, addresses: Addresses) -> OutputCheck: ...

    def queue_sample(self, kernel: Kernel, operands: OperandSupplier) -> Pending[float]:
        """Queue a launch on each of `operands()`. The result is their mean microseconds.

        A retry calls `operands` again.
        """


def why_built_in_unsupported(device: DeviceInfo, instance: Instance) -> str | None:
    if instance.family not in device.versions or instance.family not in BUILT_IN_FAMILIES:
        return f"this runner has no family {instance.family}"
    return BUILT_IN_FAMILIES[instance.family].why_unsupported(instance.problem, instance.config)


class Canary(NamedTuple):
    """An instance that is timed repeatedly, to detect a busy or throttled device."""

    instance: Instance
    launches: int  # for each reading
    tolerance: float


# It loads both the matrix units and the memory. A reading is longer than the time slice, about 2
# ms, that a GPU gives each process.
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


def create_monitor(backend: Backend, canary: Canary) -> ThrottleMonitor:
    instance, device = canary.instance, backend.device
    tensors = backend.reference(instance.problem).tensors

    @cache
    def kernel() -> Kernel:
        return backend.prepare(instance)

    def read() -> float:
        # Looked up for each reading, since a large problem frees all memory before it starts.
        addresses = {tensor.name: backend.memory.dedicated_buffer(tensor) for tensor in tensors}
        addresses["workspace"] = backend.memory.buffer("workspace", 0)
        return backend.queue_sample(kernel(), lambda: [addresses] * canary.launches)()

    software = device.driver, device.versions[instance.family]
    name = stable_hash(socket.gethostname(), device.name, device.cu_count, software, instance.key)
    history_file = cache_folder() / "reference" / f"{name}.json"
    return ThrottleMonitor(read, canary.tolerance, history_file, backend.memory.synchronize)
