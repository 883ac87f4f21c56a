"""What a back end provides. Operands, repeats and storage are written once, above it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from gpu_runner.checks import Check
from gpu_runner.kernel import Addresses, Kernel
from gpu_runner.operands.memory import Memory
from gpu_runner.references import Reference
from workloads.instances import Instance


@dataclass(frozen=True)
class Device:
    backend: str
    name: str
    arch: str
    cu_count: int
    memory_bytes: int
    driver: str
    compiler: str
    versions: Mapping[str, str]  # of each family that the back end runs


class Backend(Protocol):
    device: Device
    memory: Memory

    def start(self) -> None:
        """Get ready to time. Opening a back end only describes its device."""

    def prepare(self, instance: Instance) -> Kernel: ...

    def check_bytes(self, reference: Reference) -> int:
        """The memory that a check needs besides the problem's own."""

    def check(self, reference: Reference, addresses: Addresses) -> Check: ...

    def time(self, kernel: Kernel, draw: Callable[[], Sequence[Addresses]]) -> float:
        """The mean microseconds of a launch on each of `draw()`, which a retry calls again."""
