"""What a back end provides. Repeats, statistics and storage are written once, above it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from workloads.instances import Instance
from workloads.ops.base import Problem
from workloads.outcomes import Status

Addresses = Mapping[str, int]  # of a launch's tensors, by name


class CannotRun(Exception):
    """The config does not suit the device. It becomes a recorded failure, and work goes on."""

    status = Status.UNSUPPORTED


class OutOfMemory(CannotRun):
    status = Status.SKIPPED


def require_memory(needed: int, available: int) -> None:
    if needed > available:
        raise OutOfMemory(
            f"needs {needed / 2**30:,.1f} GiB of memory, and {available / 2**30:,.1f} GiB is free"
        )


@dataclass(frozen=True)
class Device:
    backend: str
    name: str
    arch: str
    cu_count: int
    driver: str
    compiler: str
    versions: Mapping[str, str]  # of each family that the back end runs


@dataclass(frozen=True)
class Kernel:
    """An instance that is ready to launch."""

    launch: Callable[[Addresses], None]
    occupancy: int | None = None  # workgroups resident on a CU
    workspace_bytes: int = 0


class Bench(Protocol):
    """One problem's operands and reference, on the device. It lasts until the next is staged."""

    tolerance: float

    def prepare(self, instance: Instance) -> Kernel: ...

    def check(self, kernel: Kernel) -> tuple[float, float]:
        """Launch once into a poisoned output. Returns the microseconds and the relative error."""

    def time(self, kernel: Kernel, launches: int) -> float:
        """The mean microseconds of a run of launches, each on operands that no cache holds."""


class Backend(Protocol):
    device: Device

    def start(self) -> None:
        """Get ready to time. Opening a back end only describes its device."""

    def stage(self, problem: Problem) -> Bench: ...
