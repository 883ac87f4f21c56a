"""A kernel that is ready to launch, and the errors for an instance that cannot run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tilewright.core.status import Status

Addresses = Mapping[str, int]  # the address of each tensor of a launch, by name
OperandSupplier = Callable[[], Sequence[Addresses]]  # returns fresh operands for each launch

T = TypeVar("T")
Pending = Callable[[], T]  # waits for work that is queued on the device, and returns its result


def finished(result: T) -> Pending[T]:
    return lambda: result


@dataclass(frozen=True)
class Kernel:
    launch: Callable[[Addresses], None]
    occupancy: int | None = None  # workgroups resident on a CU
    workspace_bytes: int = 0
    programs: int | None = None  # the workgroups of its launch grid


class CannotRun(Exception):
    """The instance does not suit the device. It is recorded as failed, and the run goes on."""

    status = Status.UNSUPPORTED


class Skipped(CannotRun):
    """The problem cannot run on this device with any config."""

    status = Status.SKIPPED


class Wrong(CannotRun):
    """The instance's output failed its check, so it is not timed."""

    status = Status.WRONG


def require_close(error: float, tolerance: float) -> float:
    """Return a relative error, or raise Wrong if it is over `tolerance` or not a number."""
    if not error <= tolerance:
        raise Wrong(f"relative error {error:.3g}, where {tolerance:.3g} is allowed")
    return error


def require_memory(needed: int, available: int) -> None:
    if needed > available:
        raise Skipped(
            f"needs {needed / 2**30:,.1f} GiB of memory, and {available / 2**30:,.1f} GiB is free"
        )
