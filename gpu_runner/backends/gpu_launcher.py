"""Turns descriptions of launches into something that queues them on the device."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tilewright.gpu_runner.drivers import hopper
from tilewright.gpu_runner.drivers.base import Driver
from tilewright.gpu_runner.kernel import Addresses, CannotRun, Kernel
from tilewright.gpu_runner.kernels.compiler import Binary, BuildError, build
from tilewright.gpu_runner.kernels.launches import Build, Launch, Matrix

_INTEGERS = {"i32": ctypes.c_int32, "i64": ctypes.c_int64}
_SCRATCH_POINTERS = 2  # Triton appends them to every kernel; none of ours uses scratch memory


class _Loaded(NamedTuple):
    binary: Binary
    function: Any
    occupancy: int


class Launcher:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._loaded: dict[Build, _Loaded] = {}

    def prepare(self, launches: Sequence[Launch], workspace_bytes: int = 0) -> Kernel:
        """A kernel that queues `launches` in order. Its occupancy is that of the first."""
        steps = [self._step(launch) for launch in launches]

        def queue(addresses: Addresses) -> None:
            for step in steps:
                step(addresses)

        return Kernel(queue, self._load(launches[0].build).occupancy, workspace_bytes)

    def has_loaded(self, launches: Sequence[Launch]) -> bool:
        return all(launch.build in self._loaded for launch in launches)

    def _load(self, spec: Build) -> _Loaded:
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
            function = self._driver.load(binary)
            occupancy = self._driver.occupancy(function, binary.threads, binary.shared_bytes)
            self._loaded[spec] = _Loaded(binary, function, occupancy)
        return self._loaded[spec]

    def _step(self, launch: Launch) -> Callable[[Addresses], None]:
        driver, groups = self._driver, launch.groups
        binary, function, occupancy = self._load(launch.build)
        if launch.persistent:
            groups = min(groups, max(1, occupancy) * driver.gpu.cu_count)
        if groups > driver.most_groups(binary.threads):
            raise CannotRun(f"needs {groups:,} workgroups, more than one launch can have")
        values, setters = _arguments(launch, binary)
        table = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        grid, at = (groups, binary.threads, binary.shared_bytes), ctypes.addressof(table)
        queue = (
            hopper.early_launch(int(function), *grid, driver.stream, at)
            if launch.early
            else partial(driver.launch, function, *grid, at)
        )

        def step(addresses: Addresses, _alive: object = (table, values)) -> None:
            for name, point_at in setters:
                point_at(addresses[name])
            queue()

        return step


def _arguments(
    launch: Launch, binary: Binary
) -> tuple[list[Any], list[tuple[str, Callable[[int], None]]]]:
    """The C value of each argument, and how to give each tensor its address."""
    values: list[Any] = []
    setters: list[tuple[str, Callable[[int], None]]] = []
    layouts = iter(binary.tensor_maps)
    for parameter, value in zip(launch.build.parameters, launch.arguments, strict=True):
        if isinstance(value, Matrix):
            tensor_map = hopper.TensorMap(value.rows, value.columns, next(layouts))
            # Triton follows a map with its sizes and its strides.
            values += [tensor_map.value, *map(ctypes.c_int32, (value.rows, value.columns))]
            values += map(ctypes.c_int64, (value.columns, 1))
            setters.append((value.tensor, tensor_map.point_at))
        elif isinstance(value, str):
            values.append(ctypes.c_void_p())
            setters.append((value, partial(setattr, values[-1], "value")))
        else:
            values.append(_INTEGERS[parameter.type](value))
    values += [ctypes.c_void_p() for _ in range(_SCRATCH_POINTERS)]
    # The driver is given no lengths, so a mismatch here would be read as garbage.
    if (widths := tuple(map(ctypes.sizeof, values))) != binary.argument_bytes:
        raise CannotRun(f"it takes arguments of {binary.argument_bytes} bytes, not {widths}")
    return values, setters
