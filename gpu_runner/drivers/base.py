"""The interface that the GPU back end needs from a vendor's runtime."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from tilewright.gpu_runner.event_timer import DeviceEvents
from tilewright.gpu_runner.kernel import CannotRun, Skipped
from tilewright.gpu_runner.kernels.compiler import CodeObject
from tilewright.gpu_runner.operands.memory import RawMemory
from tilewright.gpu_runner.vendors.base import VendorLibrary

Dim3 = tuple[int, int, int]  # of a grid or a block: x, y and z


class DriverError(Exception):
    """A driver call failed. The context may be corrupt, so the process must exit."""


def driver_error(status: str) -> Exception:
    """Return the exception for the name of a failed call's status."""
    name = status.lower().replace("_", "")
    if name.endswith("outofmemory"):
        return Skipped(f"the device is out of memory ({status})")
    if name.endswith("launchoutofresources"):
        return CannotRun(f"needs more registers or threads than a CU has ({status})")
    return DriverError(status)


def unwrap(result: tuple[Any, ...]) -> Any:
    """Check the (status, *outputs) that both vendors' bindings return, and return the outputs."""
    status, *outputs = result
    if int(status):
        raise driver_error(status.name)
    return outputs[0] if len(outputs) == 1 else outputs


@dataclass(frozen=True)
class GpuProperties:
    name: str
    arch: str
    cu_count: int
    memory_bytes: int
    shared_bytes: int  # the most that one workgroup may use
    driver: str


class Driver(RawMemory, DeviceEvents, Protocol):
    """The first visible GPU, and one stream on it. Work runs in the order of the calls."""

    backend: str
    gpu: GpuProperties
    stream: int
    libraries: list[VendorLibrary]

    def load(self, code_object: CodeObject) -> Any: ...
    def occupancy(self, function: Any, threads: int, shared_bytes: int) -> int: ...
    def max_workgroups(self, threads: int) -> int: ...
    def bind_launch(
        self, function: Any, groups: int, threads: int, shared_bytes: int, table: Any, early: bool
    ) -> Callable[[], None]:
        """Return a function that queues a kernel, with the arguments that `table` points to.

        An `early` kernel may start before the previous one ends, and must itself wait for that.
        """

    def launch_grid(
        self, function: Any, grid: Dim3, block: Dim3, shared_bytes: int, arguments: int
    ) -> None: ...
