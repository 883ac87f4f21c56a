"""A kernel that is ready to launch, and the reasons why an instance may not become one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tilewright.core.status import Status

Addresses = Mapping[str, int]  # of a launch's tensors, by name
OperandSupplier = Callable[[], Sequence[Addresses]]  # fresh operands for each of some launches


@dataclass(frozen=True)
class Kernel:
    launch: Callable[[Addresses], None]
    occupancy: int | None = None  # workgroups resident on a CU
    workspace_bytes: int = 0


class CannotRun(Exception):
    """The instance does not suit the device. It becomes a recorded failure, and work goes on."""

    status = Status.UNSUPPORTED


class Skipped(CannotRun):
    """The problem cannot run here, whatever the config."""

    status = Status.SKIPPED


def require_memory(needed: int, available: int) -> None:
    if needed > available:
        raise Skipped(
            f"needs {needed / 2**30:,.1f} GiB of memory, and {available / 2**30:,.1f} GiB is free"
        )
