"""Finds this machine's devices. A driver is only ever loaded in a child process."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.targets import Target, target_of_device
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.supervision.device_process import DeviceProcess, open_device_processes

# The device file that each vendor's kernel driver creates.
_DEVICE_FILES = {"hip": Path("/dev/kfd"), "cuda": Path("/dev/nvidiactl")}


def device_infos(processes: Sequence[DeviceProcess | str]) -> tuple[DeviceInfo | str, ...]:
    """Return each process's device. A reason why a device is unusable is passed through."""
    return tuple(
        process.device if isinstance(process, DeviceProcess) else process for process in processes
    )


@cache
def probe_devices(backend: str) -> tuple[DeviceInfo | str, ...]:
    """Return each visible device of a back end, or the reason why it cannot be used."""
    with open_device_processes(backend) as processes:
        return device_infos(processes)


def probe_largest_device(backend: str) -> DeviceInfo | str:
    """Return the back end's device with the most CUs, or the reason why it has none."""
    found = probe_devices(backend)
    usable = [device for device in found if isinstance(device, DeviceInfo)]
    return max(usable, key=lambda device: device.cu_count) if usable else found[0]


def backend_of(target: Target) -> str:
    if target.backend is None:
        raise TilewrightError(f"No back end drives {target}. Its results can only be imported.")
    return target.backend


def devices_matching(target: Target, found: Sequence[DeviceInfo | str]) -> list[DeviceInfo]:
    """Return the devices in `found` that are `target`. Raise if none is: no other may stand in."""
    devices = [
        device
        for device in found
        if isinstance(device, DeviceInfo)
        and target.admits(device.name, device.arch, device.cu_count)
    ]
    if not devices:
        reasons = dict.fromkeys(map(_mismatch_reason, found))
        raise TilewrightError(f"This machine cannot time {target}. {' '.join(reasons)}")
    return devices


def _mismatch_reason(device: DeviceInfo | str) -> str:
    if isinstance(device, str):
        return device
    target = target_of_device(device.name, device.arch, device.cu_count)
    return f"Its GPU is {device.name}, which is {target}."


def require_devices(target: Target, families: FamilyRegistry) -> list[DeviceInfo]:
    """Return the target's devices, with the versions of the user's families added to theirs."""
    devices = devices_matching(target, probe_devices(backend := backend_of(target)))
    user_versions = families.user_versions(backend)
    return [replace(device, versions={**device.versions, **user_versions}) for device in devices]


def may_have_device(backend: str) -> bool:
    """Return whether the back end's driver is present, without opening a device."""
    # WSL has one device file for all vendors.
    return backend == "cpu" or _DEVICE_FILES[backend].exists() or Path("/dev/dxg").exists()


def local_gpu() -> DeviceInfo | list[str]:
    """Return a usable GPU, or else the reason why each GPU present is unusable."""
    gpu_errors = []
    for backend in _DEVICE_FILES:
        if may_have_device(backend):
            if isinstance(found := probe_largest_device(backend), DeviceInfo):
                return found
            gpu_errors.append(found)
    return gpu_errors


def local_device() -> tuple[DeviceInfo, list[str]]:
    """Return a usable GPU, or else the CPU with the reason why each GPU present is unusable."""
    if isinstance(gpu := local_gpu(), DeviceInfo):
        return gpu, []
    if isinstance(found := probe_largest_device("cpu"), DeviceInfo):
        return found, gpu
    raise TilewrightError(found)
