"""A back end that runs the Triton kernels in the interpreter."""

from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

from tests.gpu_runner.cases import error_over_tolerance
from tests.gpu_runner.faults import spoiling
from tests.gpu_runner.interpreter import interpret
from tilewright.gpu_runner.backends import cpu
from tilewright.gpu_runner.checks.device import device_check
from tilewright.gpu_runner.kernel import Kernel
from tilewright.gpu_runner.kernels import family_versions, triton_launches
from tilewright.gpu_runner.kernels.launches import DescriptorMatrix
from tilewright.gpu_runner.operands.memory import DeviceMemory, HostMemory


class Checked(NamedTuple):
    error: float
    builds: list


def _with_address(value, addresses):
    if isinstance(value, DescriptorMatrix):
        return addresses[value.tensor], value.rows, value.columns
    return addresses.get(value, value)


class InterpretedBackend(cpu.CpuBackend):
    def __init__(self, arch, checks_on_device):
        super().__init__()
        versions = self.device.versions | family_versions("hip", "triton", "interpreter")
        self.device = replace(self.device, arch=arch, versions=versions)
        self.memory = DeviceMemory(HostMemory(1 << 30), 1 << 20)
        self._checks_on_device, self.builds = checks_on_device, []

    def prepare(self, instance):
        if instance.family.startswith("triton_"):
            return self._interpreted(*triton_launches(instance, self.device.arch))
        return super().prepare(instance)

    def check(self, reference, addresses):
        if self._checks_on_device:
            return device_check(reference, addresses, self.memory, self._interpreted)
        return super().check(reference, addresses)

    def _interpreted(self, launches, workspace_bytes=0):
        self.builds += [launch.build for launch in launches]

        def run(addresses):
            for launch in launches:
                values = [_with_address(value, addresses) for value in launch.arguments]
                groups = min(launch.groups, 3) if launch.persistent else launch.groups
                interpret(launch.build, groups, values, self.device.arch)

        return Kernel(run, None, workspace_bytes)


def check(instance, arch="gfx950", checks_on_device=False, spoil=None, constants=None, launches=1):
    """Return the error divided by the tolerance, and the Triton builds that were run.

    `spoil` is an element of C to overwrite, and its value. `constants` overrides constants of the
    kernels' modules, so that a problem small enough to interpret takes the path of a large one.
    With several `launches`, the error is the last one's.
    """
    backend = InterpretedBackend(arch, checks_on_device)
    if spoil:
        backend.prepare = spoiling(backend.prepare, *spoil)
    with ExitStack() as stack:
        for name, value in (constants or {}).items():
            stack.enter_context(mock.patch(f"tilewright.gpu_runner.kernels.triton.{name}", value))
        return Checked(error_over_tolerance(backend, instance, launches), backend.builds)
