"""hipFFT, through hip-python."""

from ctypes import addressof
from typing import Any

from tilewright.core.families.fft import VENDOR_HIPFFT
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.kernel import Addresses, Kernel
from tilewright.gpu_runner.vendors.base import Library, load
from tilewright.gpu_runner.vendors.fft import FftCall, check_status


class _Hipfft:
    family = VENDOR_HIPFFT.name

    def __init__(self, stream: Any, runtime: str) -> None:
        from hip import hipfft  # a package of its own since hip-python 10

        self._api, self._stream = hipfft, stream
        self._plan: Any = None
        self._call("Destroy", self._call("Create"))  # the library loads at its first call
        self.version = f"hipfft-rocm-{runtime}"

    def _call(self, name: str, *arguments: object) -> Any:
        status, *outputs = getattr(self._api, f"hipfft{name}")(*arguments)
        check_status(int(status), "hipFFT")
        return outputs[0] if outputs else None

    def prepare(self, problem: Problem) -> Kernel:
        call = FftCall.of(problem)
        if self._plan is not None:
            self._api.hipfftDestroy(self._plan)  # its status is an error if planning failed
            self._plan = None
        self._plan = plan = self._call("Create")
        self._call("SetAutoAllocation", plan, 0)
        sides = [
            each
            for lengths, stride, distance in (call.input, call.output)
            for each in (addressof(lengths), stride, distance)
        ]
        workspace_bytes = self._call(
            "MakePlanMany64",
            *(plan, len(call.lengths), addressof(call.lengths), *sides),
            *(getattr(self._api.hipfftType, f"HIPFFT_{call.kind}"), call.batch),
        )
        self._call("SetStream", plan, self._stream)

        def launch(addresses: Addresses) -> None:
            if workspace_bytes:
                self._call("SetWorkArea", plan, addresses["workspace"])
            source, result = addresses["x"], addresses[call.result]
            self._call(f"Exec{call.kind}", plan, source, result, *call.direction)

        return Kernel(launch, workspace_bytes=int(workspace_bytes))


def open_hipfft(stream: Any, runtime: str) -> Library:
    return load(_Hipfft.family, "hipFFT", lambda: _Hipfft(stream, runtime))
