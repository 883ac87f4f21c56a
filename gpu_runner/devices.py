"""Finds this machine's devices. A driver is only ever loaded in a child process."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.targets import Target, identify_target
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.supervision.device_process import DeviceProcess, open_device_processes

# The device file that each GPU's kernel driver makes.
_DEVICE_FILES = {"hip": Path("/dev/kfd"), "cuda": Path("/dev/nvidiactl")}


def device_infos(stations: Sequence[DeviceProcess | str]) -> tuple[DeviceInfo | str, ...]:
    return tuple(each.device if isinstance(each, DeviceProcess) else each for each in stations)


@cache
def probe_devices(backend: str) -> tuple[DeviceInfo | str, ...]:
    """Each visible device of the back end, or the reason why it cannot be used."""
    with open_device_processes(backend) as stations:
        return device_infos(stations)


def probe_largest_device(backend: str) -> DeviceInfo | str:
    """The back end's largest device, or the reason why it has none."""
    found = probe_devices(backend)
    usable = [each for each in found if isinstance(each, DeviceInfo)]
    return max(usable, key=lambda device: device.cu_count) if usable else found[0]


def backend_of(target: Target) -> str:
    if target.backend is None:
        raise TilewrightError(f"No back end drives {target}. Its results can only be imported.")
    return target.backend


def devices_matching(target: Target, found: Sequence[DeviceInfo | str]) -> list[DeviceInfo]:
    """Those of `found` that are `target`: one at least. No other device ever stands in for it."""
    devices = [
        each
        for each in found
        if isinstance(each, DeviceInfo)
        and (each.arch == "cpu" or (each.arch, each.cu_count) == (target.arch, target.cu_count))
    ]
    if not devices:
        reasons = dict.fromkeys(map(_mismatch_reason, found))
        raise TilewrightError(f"This machine cannot time {target}. {' '.join(reasons)}")
    return devices


def _mismatch_reason(device: DeviceInfo | str) -> str:
    if isinstance(device, str):
        return device
    return f"Its GPU is {device.name}, which is {identify_target(device.arch, device.cu_count)}."


def require_devices(target: Target, families: FamilyRegistry) -> list[DeviceInfo]:
    """The target's devices, whose versions take in those of the user's `families`."""
    devices = devices_matching(target, probe_devices(backend := backend_of(target)))
    own = families.user_versions(backend)
    return [replace(device, versions={**device.versions, **own}) for device in devices]


def local_device() -> tuple[DeviceInfo, list[str]]:
    """A GPU if one can be used, or else the CPU; and why each GPU that is present cannot be."""
    passed_over = []
    for backend, device_file in _DEVICE_FILES.items():
        # Windows' Linux subsystem has one device file for every vendor.
        if device_file.exists() or Path("/dev/dxg").exists():
            if isinstance(found := probe_largest_device(backend), DeviceInfo):
                return found, []
            passed_over.append(found)
    if isinstance(found := probe_largest_device("cpu"), DeviceInfo):
        return found, passed_over
    raise TilewrightError(found)
