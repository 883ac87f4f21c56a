"""Turns descriptions of launches into something that queues them on the device."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from gpu_runner.drivers.base import Driver
from gpu_runner.kernel import Addresses, CannotRun, Kernel
from gpu_runner.kernels.compiler import Binary, BuildError, build
from gpu_runner.kernels.launches import Build, Launch

_INTEGERS = {"i32": ctypes.c_int32, "i64": ctypes.c_int64}
_SCRATCH_POINTERS = 2  # Triton appends them to every kernel; none of ours uses scratch memory


class Launcher:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._loaded: dict[Build, tuple[Binary, Any]] = {}

    def prepare(self, launches: Sequence[Launch], workspace_bytes: int = 0) -> Kernel:
        """A kernel that queues `launches` in order. Its occupancy is that of the first."""
        steps = [self._step(launch) for launch in launches]

        def queue(addresses: Addresses) -> None:
            for step in steps:
                step(addresses)

        binary, function = self._load(launches[0].build)
        occupancy = self._driver.occupancy(function, binary.threads, binary.shared_bytes)
        return Kernel(queue, occupancy, workspace_bytes)

    def _load(self, spec: Build) -> tuple[Binary, Any]:
        if spec not in self._loaded:
            gpu = self._driver.gpu
            try:
                binary = build(spec, gpu.arch)
            except BuildError as error:
                raise CannotRun(f"it does not compile: {error}") from error
            # Compiling checks no limit.
            if binary.shared_bytes > gpu.shared_bytes:
                raise CannotRun(
                    f"needs {binary.shared_bytes:,} bytes of shared memory, "
                    f"and the device has {gpu.shared_bytes:,}"
                )
            self._loaded[spec] = binary, self._driver.load(binary)
        return self._loaded[spec]

    def _step(self, launch: Launch) -> Callable[[Addresses], None]:
        binary, function = self._load(launch.build)
        if launch.groups > self._driver.most_groups(binary.threads):
            raise CannotRun(f"needs {launch.groups:,} workgroups, more than one launch can have")
        values: list[Any] = [
            ctypes.c_void_p() if isinstance(value, str) else _INTEGERS[parameter.type](value)
            for parameter, value in zip(launch.build.parameters, launch.arguments, strict=True)
        ]
        tensors = [
            (name, value)
            for name, value in zip(launch.arguments, values, strict=True)
            if isinstance(name, str)
        ]
        values += [ctypes.c_void_p() for _ in range(_SCRATCH_POINTERS)]
        # The driver is given no lengths, so a mismatch here would be read as garbage.
        widths = tuple(map(ctypes.sizeof, values))
        if widths != binary.argument_bytes:
            raise CannotRun(f"it takes arguments of {binary.argument_bytes} bytes, not {widths}")
        table = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        table.referents = values  # type: ignore[attr-defined]  # they must live as long as it
        queue, grid = self._driver.launch, (launch.groups, binary.threads, binary.shared_bytes)

        def step(addresses: Addresses) -> None:
            for name, pointer in tensors:
                pointer.value = addresses[name]
            queue(function, *grid, ctypes.addressof(table))

        return step
