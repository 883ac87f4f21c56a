"""The CUDA calls that are made through ctypes: launches, TMA tensor maps and the stack's size.

That is several times faster than cuda-bindings, which the decorator does not require.
"""

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_uint32, c_uint64, c_void_p
from functools import cache, lru_cache
from typing import Any, NoReturn

from tilewright.gpu_runner.drivers.base import driver_error
from tilewright.gpu_runner.kernels.launches import DescriptorMatrix

_MAP_BYTES = 128  # and its alignment
_UINT16, _NO_INTERLEAVE, _PROMOTE_128_BYTES, _FILL_WITH_ZEROS = 1, 0, 2, 0
_STACK_SIZE = 0  # a CUlimit
_ANY_ADDRESS = 1 << 12
# A CUlaunchAttribute: PROGRAMMATIC_STREAM_SERIALIZATION, padding, and the value 1.
_MAY_START_EARLY = (ctypes.c_int * 18)(6, 0, 1)
# A CUlaunchConfig: grid, block, shared bytes, stream, attributes and their number.
_LAUNCH_CONFIG = struct.Struct("3I3IIPPI0P")


@cache
def _libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _raise(status: int) -> NoReturn:
    name = ctypes.c_char_p()
    _libcuda().cuGetErrorName(status, ctypes.byref(name))
    raise driver_error((name.value or b"").decode() or f"CUDA error {status}")


@contextmanager
def restoring_stack_size() -> Iterator[None]:
    """Shrink the current context's stacks to their earlier size after the block.

    A kernel that spills makes the driver enlarge the stack of every thread, and it never gives that
    memory back. One bad config could otherwise cost a program gigabytes.
    """
    before, after = ctypes.c_size_t(), ctypes.c_size_t()
    status = _libcuda().cuCtxGetLimit(ctypes.byref(before), _STACK_SIZE)
    try:
        yield
    finally:
        status = status or _libcuda().cuCtxGetLimit(ctypes.byref(after), _STACK_SIZE)
        if not status and after.value > before.value:
            _libcuda().cuCtxSetLimit(_STACK_SIZE, before)


class TensorMap:
    """A TMA descriptor of a row-major matrix of 16-bit elements. Call `point_at` before use."""

    def __init__(self, rows: int, columns: int, layout: Sequence[int]) -> None:
        swizzle, box_rows, box_columns = layout
        self._buffer = (ctypes.c_char * (2 * _MAP_BYTES))()
        start = ctypes.addressof(self._buffer)
        self.value = (ctypes.c_char * _MAP_BYTES).from_address(start + -start % _MAP_BYTES)
        status = _libcuda().cuTensorMapEncodeTiled(
            *(self.value, _UINT16, 2, c_void_p(_ANY_ADDRESS)),
            *((c_uint64 * 2)(columns, rows), (c_uint64 * 1)(2 * columns)),
            *((c_uint32 * 2)(box_columns, box_rows), (c_uint32 * 2)(1, 1)),
            *(_NO_INTERLEAVE, swizzle, _PROMOTE_128_BYTES, _FILL_WITH_ZEROS),
        )
        if status:
            _raise(status)
        self._replace, self._address = _libcuda().cuTensorMapReplaceAddress, c_void_p()

    def point_at(self, address: int) -> None:
        self._address.value = address
        if status := self._replace(self.value, self._address):
            _raise(status)


@lru_cache(maxsize=1024)
def tensor_map(matrix: DescriptorMatrix, layout: tuple[int, ...]) -> TensorMap:
    """Return a map that kernels share, which is safe since a launch copies its arguments."""
    return TensorMap(matrix.rows, matrix.columns, layout)


def bind_launch(
    function: int,
    groups: int,
    threads: int,
    shared_bytes: int,
    stream: int,
    table: Any,
    early: bool,
) -> Callable[[], None]:
    """Return a function that queues a kernel. See `Driver.bind_launch`."""
    attributes = ctypes.addressof(_MAY_START_EARLY)
    grid, block = (groups, 1, 1), (threads, 1, 1)
    config = _LAUNCH_CONFIG.pack(*grid, *block, shared_bytes, stream, attributes, early)
    call = config, c_void_p(function), table, None
    launch = _libcuda().cuLaunchKernelEx

    def queue() -> None:
        if status := launch(*call):
            _raise(status)

    return queue
