"""cuFFT, through ctypes: cuda-bindings does not cover it."""

import ctypes
from ctypes import byref, c_int, c_longlong, c_size_t, c_void_p

from cuda.pathfinder import load_nvidia_dynamic_lib

from tilewright.core.families.fft import VENDOR_CUFFT
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.kernel import Addresses, Kernel
from tilewright.gpu_runner.vendors.base import Library, load
from tilewright.gpu_runner.vendors.fft import FftCall, check_status

_TYPES = {"R2C": 0x2A, "C2R": 0x2C, "C2C": 0x29, "D2Z": 0x6A, "Z2D": 0x6C, "Z2Z": 0x69}


class _Cufft:
    family = VENDOR_CUFFT.name

    def __init__(self, stream: int) -> None:
        self._library = ctypes.CDLL(load_nvidia_dynamic_lib("cufft").abs_path)
        self._stream = c_void_p(stream)
        self._plan: c_int | None = None
        parts = [c_int() for _ in range(3)]
        for which, part in enumerate(parts):
            self._call("GetProperty", which, byref(part))
        self.version = f"cufft-{'.'.join(str(part.value) for part in parts)}"

    def _call(self, name: str, *arguments: object) -> None:
        check_status(getattr(self._library, f"cufft{name}")(*arguments), "cuFFT")

    def prepare(self, problem: Problem) -> Kernel:
        call = FftCall.of(problem)
        if self._plan is not None:
            self._library.cufftDestroy(self._plan)  # its status is an error if planning failed
        self._plan, workspace_bytes = c_int(), c_size_t()
        plan = self._plan
        self._call("Create", byref(plan))
        self._call("SetAutoAllocation", plan, 0)
        sides = [
            each
            for lengths, stride, distance in (call.input, call.output)
            for each in (lengths, c_longlong(stride), c_longlong(distance))
        ]
        self._call(
            "MakePlanMany64",
            *(plan, len(call.lengths), call.lengths, *sides),
            *(_TYPES[call.kind], c_longlong(call.batch), byref(workspace_bytes)),
        )
        self._call("SetStream", plan, self._stream)

        def launch(addresses: Addresses) -> None:
            source, result = c_void_p(addresses["x"]), c_void_p(addresses[call.result])
            self._call("SetWorkArea", plan, c_void_p(addresses["workspace"]))
            self._call(f"Exec{call.kind}", plan, source, result, *call.direction)

        return Kernel(launch, workspace_bytes=workspace_bytes.value)


def open_cufft(stream: int) -> Library:
    return load(_Cufft.family, "cuFFT", lambda: _Cufft(stream))
