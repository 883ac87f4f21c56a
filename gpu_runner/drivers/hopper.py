"""Features of NVIDIA's sm_90 and later: TMA tensor maps, and programmatic dependent launches.

They are called through ctypes, which is several times faster than cuda-bindings' structures.
"""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_uint, c_uint32, c_uint64, c_void_p
from functools import cache

from tilewright.gpu_runner.drivers.base import DriverError

_MAP_BYTES = 128  # and its alignment
_UINT16, _NO_INTERLEAVE, _PROMOTE_128_BYTES, _FILL_WITH_ZEROS = 1, 0, 2, 0
_ANY_ADDRESS = 1 << 12
# A CUlaunchAttribute: PROGRAMMATIC_STREAM_SERIALIZATION, padding, and the value 1.
_MAY_START_EARLY = (ctypes.c_int * 18)(6, 0, 1)


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


@cache
def _libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _check(status: int, call: str) -> None:
    if status:
        name = ctypes.c_char_p()
        _libcuda().cuGetErrorName(status, ctypes.byref(name))
        raise DriverError(f"{(name.value or b'').decode() or status} from {call}")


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
        _check(status, "cuTensorMapEncodeTiled")
        self._replace = _libcuda().cuTensorMapReplaceAddress

    def point_at(self, address: int) -> None:
        _check(self._replace(self.value, c_void_p(address)), "cuTensorMapReplaceAddress")


def early_launch(
    function: int, groups: int, threads: int, shared_bytes: int, stream: int, arguments: int
) -> Callable[[], None]:
    """Return a function that queues a kernel which may start before the previous one ends.

    The kernel must itself wait for the previous one before it reads that kernel's output.
    """
    attributes = ctypes.addressof(_MAY_START_EARLY)
    config = _LaunchConfig((groups, 1, 1), (threads, 1, 1), shared_bytes, stream, attributes, 1)
    call = ctypes.byref(config), c_void_p(function), c_void_p(arguments), None
    launch = _libcuda().cuLaunchKernelEx
    return lambda: _check(launch(*call), "cuLaunchKernelEx")
