"""Finds this machine's devices. A driver is only ever loaded in a child process."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.targets import Target, identify
from tilewright.gpu_runner.backends.base import Device
from tilewright.gpu_runner.supervision.stations import Station, open_stations
from tilewright.gpu_runner.user_kernels.registry import Families

# The device file that each GPU's kernel driver makes.
_DEVICE_FILES = {"hip": Path("/dev/kfd"), "cuda": Path("/dev/nvidiactl")}


def described(stations: Sequence[Station | str]) -> tuple[Device | str, ...]:
    return tuple(each.device if isinstance(each, Station) else each for each in stations)


@cache
def probe_all(backend: str) -> tuple[Device | str, ...]:
    """Each visible device of the back end, or the reason why it cannot be used."""
    with open_stations(backend) as stations:
        return described(stations)


def probe(backend: str) -> Device | str:
    """The back end's largest device, or the reason why it has none."""
    found = probe_all(backend)
    usable = [each for each in found if isinstance(each, Device)]
    return max(usable, key=lambda device: device.cu_count) if usable else found[0]


def backend_of(target: Target) -> str:
    if target.backend is None:
        raise TilewrightError(f"No back end drives {target}. Its results can only be imported.")
    return target.backend


def matching(target: Target, found: Sequence[Device | str]) -> list[Device]:
    """Those of `found` that are `target`: one at least. No other device ever stands in for it."""
    devices = [
        each
        for each in found
        if isinstance(each, Device)
        and (each.arch == "cpu" or (each.arch, each.cu_count) == (target.arch, target.cu_count))
    ]
    if not devices:
        reasons = dict.fromkeys(map(_why_not, found))
        raise TilewrightError(f"This machine cannot time {target}. {' '.join(reasons)}")
    return devices


def _why_not(device: Device | str) -> str:
    if isinstance(device, str):
        return device
    return f"Its GPU is {device.name}, which is {identify(device.arch, device.cu_count)}."


def require_devices(target: Target, families: Families) -> list[Device]:
    """The target's devices, whose versions take in those of the user's `families`."""
    devices = matching(target, probe_all(backend := backend_of(target)))
    own = families.own_versions(backend)
    return [replace(device, versions={**device.versions, **own}) for device in devices]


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
