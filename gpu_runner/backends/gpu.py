"""The GPU back end, with its kernel launcher. HIP and CUDA differ only in the driver."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.backends.base import (
    GPU_CANARY,
    DeviceInfo,
    create_monitor,
    why_built_in_unsupported,
)
from tilewright.gpu_runner.checks import OutputCheck, device
from tilewright.gpu_runner.drivers import libcuda
from tilewright.gpu_runner.drivers.base import Driver
from tilewright.gpu_runner.event_timer import EventTimer, Span
from tilewright.gpu_runner.kernel import Addresses, CannotRun, Kernel, OperandSupplier, Pending
from tilewright.gpu_runner.kernels import family_versions, triton_launches
from tilewright.gpu_runner.kernels.compiler import (
    BuildError,
    CodeObject,
    build_kernel,
    compiler_version,
)
from tilewright.gpu_runner.kernels.launches import BuildSpec, DescriptorMatrix, Launch
from tilewright.gpu_runner.kernels.triton.delay import delay
from tilewright.gpu_runner.operands.memory import DeviceMemory
from tilewright.gpu_runner.references import Reference, reference_for

_INTEGERS = {"i32": ctypes.c_int32, "i64": ctypes.c_int64}
_SCRATCH_POINTERS = 2  # Triton appends them to every kernel; no built-in one uses them
# Four times the largest last-level cache, an MI300X's 256 MB. Drivers do not report that cache.
_POOL_BYTES = 1 << 30
_QUEUEING_LIMITS_US = [100 * 2**attempt for attempt in range(11)]  # for each launch
_FLAG_BYTES = 64  # a cache line
_CALIBRATIONS = 9


class GpuBackend:
    queue_depth = 8

    def __init__(self, driver: Driver) -> None:
        self.driver, gpu, compiler = driver, driver.gpu, compiler_version()
        self._libraries = {library.family: library for library in driver.libraries}
        self.device = DeviceInfo(
            backend=driver.backend,
            name=gpu.name,
            arch=gpu.arch,
            cu_count=gpu.cu_count,
            memory_bytes=gpu.memory_bytes,
            driver=gpu.driver,
            compiler=compiler,
            versions=family_versions(driver.backend, "triton", compiler, gpu.arch)
            | {name: library.version for name, library in self._libraries.items()},
        )
        self.memory = DeviceMemory(driver, min(_POOL_BYTES, gpu.memory_bytes // 32))
        self.launcher = KernelLauncher(driver)
        self.monitor = create_monitor(self, GPU_CANARY)

    def start(self) -> None:
        size = _FLAG_BYTES * (self.queue_depth + 1)  # the canary is queued too
        first = self.driver.allocate_shared(size)
        spinner = cache(lambda polls: self.launcher.prepare([delay(polls, self.device.arch)]))
        self._timer = EventTimer(
            self.driver,
            range(first, first + size, _FLAG_BYTES),
            lambda flag, polls: spinner(polls).launch({"flag": flag}),
            _QUEUEING_LIMITS_US,
        )
        self._empty_launch = partial(spinner(0).launch, {"flag": self.driver.allocate(_FLAG_BYTES)})
        alone = [Span([self._empty_launch], after=self._empty_launch)]
        self._overhead_us = min(self._timer.queue(lambda: alone)() for _ in range(_CALIBRATIONS))

    def why_unsupported(self, instance: Instance) -> str | None:
        return why_built_in_unsupported(self.device, instance)

    def reference(self, problem: Problem) -> Reference:
        return reference_for(problem, self.device.arch)

    def prepare(self, instance: Instance) -> Kernel:
        if library := self._libraries.get(instance.family):
            return library.prepare(instance.problem.with_row_major_c(), instance.config)
        return self.launcher.prepare(*triton_launches(instance, self.device.arch))

    def check_bytes(self, reference: Reference) -> int:
        return device.check_bytes(reference)

    def check(self, reference: Reference, addresses: Addresses) -> OutputCheck:
        return device.device_check(reference, addresses, self.memory, self.launcher.prepare)

    def queue_sample(self, kernel: Kernel, operands: OperandSupplier) -> Pending[float]:
        """Queue the launches, and return their mean time without that of the events.

        Two empty kernels even out effects that were measured on an H100. One goes in the middle,
        since a pair of kernels runs 0.2 us faster or slower depending on which has the odd places
        in the stream. The other follows the sample, which takes 1 us longer with work behind it.
        `_overhead_us` is the time of a sample that has only those two.
        """
        count = 0

        def spans() -> list[Span]:
            nonlocal count
            launches = [partial(kernel.launch, addresses) for addresses in operands()]
            count = len(launches)
            launches.insert(count // 2, self._empty_launch)
            return [Span(launches, after=self._empty_launch)]

        mean_us = self._timer.queue(spans)
        return lambda: (mean_us() * (count + 1) - self._overhead_us) / count


class _LoadedKernel(NamedTuple):
    code_object: CodeObject
    function: Any
    occupancy: int


class KernelLauncher:
    """Compiles and loads Triton builds, and turns lists of launches into kernels."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._loaded: dict[BuildSpec, _LoadedKernel] = {}

    def prepare(self, launches: Sequence[Launch], workspace_bytes: int = 0) -> Kernel:
        """Return a kernel that queues `launches` in order, with the occupancy of the first."""
        queuers = [self._bind(launch) for launch in launches]

        def queue(addresses: Addresses) -> None:
            for queue_launch in queuers:
                queue_launch(addresses)

        return Kernel(
            queue if queuers[1:] else queuers[0],
            self._load(launches[0].build).occupancy,
            workspace_bytes,
        )

    def _load(self, spec: BuildSpec) -> _LoadedKernel:
        if spec not in self._loaded:
            gpu = self._driver.gpu
            try:
                code_object = build_kernel(spec, gpu.arch)
            except BuildError as error:
                raise CannotRun(f"it does not compile: {error}") from error
            # The compiler does not check this limit.
            if code_object.shared_bytes > gpu.shared_bytes:
                raise CannotRun(
                    f"needs {code_object.shared_bytes:,} bytes of shared memory, "
                    f"and the device has {gpu.shared_bytes:,}"
                )
            function = self._driver.load(code_object)
            occupancy = self._driver.occupancy(
                function, code_object.threads, code_object.shared_bytes
            )
            self._loaded[spec] = _LoadedKernel(code_object, function, occupancy)
        return self._loaded[spec]

    def _bind(self, launch: Launch) -> Callable[[Addresses], None]:
        """Return a function that queues one launch on the given tensors."""
        driver, groups = self._driver, launch.groups
        code_object, function, occupancy = self._load(launch.build)
        if launch.persistent:
            groups = min(groups, max(1, occupancy) * driver.gpu.cu_count)
        if groups > driver.max_workgroups(code_object.threads):
            raise CannotRun(f"needs {groups:,} workgroups, more than one launch can have")
        values, setters = _pack_arguments(launch, code_object)
        table = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        queue = driver.bind_launch(
            function, groups, code_object.threads, code_object.shared_bytes, table, launch.early
        )

        def queue_launch(addresses: Addresses, _alive: object = (table, values)) -> None:
            for name, point_at in setters:
                point_at(addresses[name])
            queue()

        return queue_launch


def _pack_arguments(
    launch: Launch, code_object: CodeObject
) -> tuple[list[Any], list[tuple[str, Callable[[int], None]]]]:
    """Return the C value of each argument, and a function to set each tensor's address."""
    values: list[Any] = []
    setters: list[tuple[str, Callable[[int], None]]] = []
    layouts = iter(code_object.tensor_maps)
    for parameter, value in zip(launch.build.parameters, launch.arguments, strict=True):
        if isinstance(value, DescriptorMatrix):
            tensor_map = libcuda.tensor_map(value, tuple(next(layouts)))
            # Triton passes a tensor map's sizes and strides after it.
            values += [tensor_map.value, *map(ctypes.c_int32, (value.rows, value.columns))]
            values += map(ctypes.c_int64, (value.columns, 1))
            setters.append((value.tensor, tensor_map.point_at))
        elif isinstance(value, str):
            values.append(ctypes.c_void_p())
            setters.append((value, partial(setattr, values[-1], "value")))
        else:
            values.append(_INTEGERS[parameter.type](value))
    values += [ctypes.c_void_p() for _ in range(_SCRATCH_POINTERS)]
    # The driver is not told the arguments' sizes, so it would read a mismatch as garbage.
    if (widths := tuple(map(ctypes.sizeof, values))) != code_object.argument_bytes:
        raise CannotRun(f"it takes arguments of {code_object.argument_bytes} bytes, not {widths}")
    return values, setters
