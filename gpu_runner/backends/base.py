"""What a back end provides. Operands, repeats and storage are written once, above it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from tilewright.core.families import FAMILIES
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.checks import Check
from tilewright.gpu_runner.kernel import Addresses, Draw, Kernel
from tilewright.gpu_runner.operands.memory import Memory
from tilewright.gpu_runner.references import Reference
from tilewright.gpu_runner.watch import Watch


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
    watch: Watch

    def start(self) -> None:
        """Get ready to time. Opening a back end only describes its device."""

    def objection(self, instance: Instance) -> str | None:
        """Why the instance must not be run, or None."""

    def reference(self, problem: Problem) -> Reference: ...

    def prepare(self, instance: Instance) -> Kernel: ...

    def foresee(self, instance: Instance) -> None:
        """A hint that this will be prepared next."""

    def check_bytes(self, reference: Reference) -> int:
        """The memory that a check needs besides the problem's own."""

    def check(self, reference: Reference, addresses: Addresses) -> Check: ...

    def time(self, kernel: Kernel, draw: Draw) -> float:
        """The mean microseconds of a launch on each of `draw()`, which a retry calls again."""


def built_in_objection(device: Device, instance: Instance) -> str | None:
    if instance.family not in device.versions or instance.family not in FAMILIES:
        return f"this runner has no family {instance.family}"
    return FAMILIES[instance.family].objection(instance.problem, instance.config)
