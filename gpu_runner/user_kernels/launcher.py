"""Loads the kernels of a recorded launch, and returns a function that queues them on the GPU."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tilewright.gpu_runner.drivers.base import Dim3, Driver
from tilewright.gpu_runner.kernel import Addresses, CannotRun, Kernel
from tilewright.gpu_runner.kernels.compiler import BuildError, CodeObject, cached_code_object
from tilewright.gpu_runner.user_kernels.recording import (
    CallArgument,
    DeviceTensor,
    KernelCall,
    LaunchRecording,
)

LaunchStep = Callable[[Addresses], None]

_MAX_THREADS = 1024
_INTEGERS = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}
_FLOATS = {4: ctypes.c_float, 8: ctypes.c_double}


class RecordingLauncher:
    """Turns recordings into launchable kernels, and loads each code object only once."""

    def __init__(self, driver: Driver, key_of: Callable[[KernelCall], str]) -> None:
        self._driver, self._key_of = driver, key_of
        self._loaded: dict[tuple[str, int], tuple[CodeObject, Any]] = {}

    def prepare(self, recording: LaunchRecording) -> Kernel:
        """Return the recording as one kernel, with the occupancy and grid of its first call."""
        steps = [
            self._call_step(step) if isinstance(step, KernelCall) else self._zero_step(step)
            for step in recording.steps
        ]

        def queue(addresses: Addresses) -> None:
            for step in steps:
                step(addresses)

        code, function = self._load(first := recording.calls[0])
        threads = math.prod(launch_block(first, code))
        occupancy = self._driver.occupancy(function, threads, code.shared_bytes)
        return Kernel(queue, occupancy, recording.workspace_bytes, math.prod(first.grid))

    def _load(self, call: KernelCall) -> tuple[CodeObject, Any]:
        gpu, key = self._driver.gpu, self._key_of(call)
        if (key, call.shared_bytes) not in self._loaded:
            try:
                code = cached_code_object(key, gpu.arch, call.compile)
            except BuildError as error:
                raise CannotRun(f"it does not compile: {error}") from error
            code = replace(code, shared_bytes=code.shared_bytes + call.shared_bytes)
            if code.shared_bytes > gpu.shared_bytes:
                raise CannotRun(
                    f"needs {code.shared_bytes:,} bytes of shared memory, "
                    f"and the device has {gpu.shared_bytes:,}"
                )
            self._loaded[key, call.shared_bytes] = code, self._driver.load(code)
        return self._loaded[key, call.shared_bytes]

    def _zero_step(self, tensor: DeviceTensor) -> LaunchStep:
        fill, slot, offset, size = self._driver.fill, tensor.slot, tensor.offset, tensor.nbytes
        return lambda addresses: fill(addresses[slot] + offset, 0, size)

    def _call_step(self, call: KernelCall) -> LaunchStep:
        code, function = self._load(call)
        block = launch_block(call, code)
        max_grid = [self._driver.max_workgroups(threads) for threads in block]
        if self._driver.backend == "cuda":
            max_grid[1:] = 65_535, 65_535
        if any(size > limit for size, limit in zip(call.grid, max_grid, strict=True)):
            raise CannotRun(f"a grid of {call.grid} is more than one launch can have")
        values = pack_arguments(call, code)
        tensors = [
            (tensor.slot, tensor.offset, pointer)
            for tensor, pointer in zip(call.arguments, values, strict=True)
            if isinstance(tensor, DeviceTensor)
        ]
        table = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        table.referents = values  # type: ignore[attr-defined]  # keeps them alive
        queue, shape = self._driver.launch_grid, (call.grid, block, code.shared_bytes)

        def step(addresses: Addresses) -> None:
            for slot, offset, pointer in tensors:
                pointer.value = addresses[slot] + offset
            queue(function, *shape, ctypes.addressof(table))

        return step


def launch_block(call: KernelCall, code: CodeObject) -> Dim3:
    """Return the call's block, or raise if it is too large: the driver would report a crash."""
    block, max_threads = call.block or (code.threads, 1, 1), code.threads or _MAX_THREADS
    if math.prod(block) > max_threads:
        limit = "its __launch_bounds__" if max_threads < _MAX_THREADS else "the device's limit"
        raise CannotRun(f"a block of {block} has over {max_threads} threads, which is {limit}")
    return block


def pack_arguments(call: KernelCall, code: CodeObject) -> list[Any]:
    """Return the call's arguments as ctypes values of the widths that the kernel declares.

    Raise CannotRun if their number or a width is wrong, since the driver checks nothing.
    """
    widths = code.argument_bytes
    if len(widths) != len(call.arguments):
        raise CannotRun(f"{call.name} takes {len(widths)} arguments, not {len(call.arguments)}")
    values = [_pack_argument(*pair) for pair in zip(call.arguments, widths, strict=True)]
    for position, value in enumerate(values):
        if value is None:
            argument = call.arguments[position]
            raise CannotRun(
                f"argument {position + 1} of {call.name} has {widths[position]} bytes, which "
                f"cannot hold {'a tensor' if isinstance(argument, DeviceTensor) else argument}"
            )
    return values


def _pack_argument(value: CallArgument, width: int) -> Any:
    if isinstance(value, DeviceTensor):
        return ctypes.c_void_p() if width == 8 else None
    if isinstance(value, float):
        return _FLOATS[width](value) if width in _FLOATS else None
    in_range = width in _INTEGERS and -(2 ** (8 * width - 1)) <= value < 2 ** (8 * width)
    return _INTEGERS[width](value) if in_range else None
