"""Finds this machine's device. A driver is only ever loaded in a child process."""

from contextlib import closing
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path

from gpu_runner.backends import open_backend
from gpu_runner.backends.base import Device
from gpu_runner.processes import Child, ChildLost
from workloads.errors import TilewrightError
from workloads.targets import Target, identify

START_TIMEOUT_S = 180.0

# The device file that each GPU's kernel driver makes.
_DEVICE_FILES = {"hip": Path("/dev/kfd"), "cuda": Path("/dev/nvidiactl")}


def _describe(connection: Connection, backend: str) -> None:
    try:
        connection.send(open_backend(backend).device)
    except TilewrightError as error:
        connection.send(str(error))


@cache
def probe(backend: str) -> Device | str:
    """The back end's device, or the reason why it has none."""
    with closing(Child(_describe, backend)) as child:
        try:
            found: Device | str = child.receive(START_TIMEOUT_S)
        except (ChildLost, TimeoutError) as error:
            return f"The {backend} back end did not start: {error}."
    return found


def require_device(target: Target) -> Device:
    """This machine's device for `target`. No other device ever stands in for it."""
    if target.backend is None:
        raise TilewrightError(f"No back end drives {target}. Its results can only be imported.")
    device = probe(target.backend)
    if isinstance(device, Device):
        if target.backend == "cpu" or (device.arch, device.cu_count) == (
            target.arch,
            target.cu_count,
        ):
            return device
        device = f"Its GPU is {device.name}, which is {identify(device.arch, device.cu_count)}."
    raise TilewrightError(f"This machine cannot time {target}. {device}")


def local_device() -> tuple[Device, list[str]]:
    """A GPU if one can be used, or else the CPU; and why each GPU that is present cannot be."""
    passed_over = []
    for backend, device_file in _DEVICE_FILES.items():
        # Windows' Linux subsystem has one device file for every vendor.
        if device_file.exists() or Path("/dev/dxg").exists():
            if isinstance(found := probe(backend), Device):
                return found, []
            passed_over.append(found)
    if isinstance(found := probe("cpu"), Device):
        return found, passed_over
    raise TilewrightError(found)
