"""hipBLAS and hipFFT, called through hip-python."""

import os
from contextlib import suppress
from ctypes import addressof
from typing import Any

from hip import hip

from tilewright.core.built_in_families import VENDOR_HIPBLAS, VENDOR_HIPFFT
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.kernel import Addresses, CannotRun, Kernel
from tilewright.gpu_runner.kernels.sources import cache_folder
from tilewright.gpu_runner.vendors.base import (
    ONE,
    ZERO,
    FftCall,
    GemmCall,
    LibraryError,
    check_fft_status,
)

_TYPES = {"fp32": "HIP_R_32F", "fp16": "HIP_R_16F", "bf16": "HIP_R_16BF"}


def _unwrap(result: tuple[Any, ...]) -> Any:
    status, *outputs = result
    if status.name == "HIPBLAS_STATUS_NOT_SUPPORTED":
        raise CannotRun("hipBLAS does not support this problem")
    if int(status):
        raise LibraryError(status.name)
    return outputs[0] if outputs else None


class Hipblas:
    family, title = VENDOR_HIPBLAS.name, "hipBLAS"

    def __init__(self, stream: Any, runtime: str) -> None:
        from hip import hipblas  # a separate package since hip-python 10

        # In ROCm 6 the plain names take other enums, and would misread these arguments.
        self._suffix = "_v2" if int(runtime.partition(".")[0]) < 7 else ""
        binds_rocm_6 = hasattr(hipblas, "hipblasGemmEx_v2")
        if self._suffix and not binds_rocm_6:
            raise RuntimeError(
                f"HIP {runtime} needs hip-python 6.4, which has no wheel for Python 3.14. Run "
                "`make install HIP_PYTHON=6.4`, and put ROCm's lib folder in LD_LIBRARY_PATH"
            )
        if binds_rocm_6 and not self._suffix:
            raise RuntimeError(
                f"HIP {runtime} needs hip-python 7 or later. Run `make install HIP_PYTHON=`"
            )
        self._api, self._handle = hipblas, _unwrap(hipblas.hipblasCreate())
        _unwrap(hipblas.hipblasSetStream(self._handle, stream))
        self.version = f"hipblas-hip-{runtime}"

    def prepare(self, problem: Problem, config: Config) -> Kernel:
        call = GemmCall.of(problem)
        api, batched, left, right = self._api, call.batch > 1, call.left, call.right
        gemm = getattr(api, f"hipblasGemm{'StridedBatched' * batched}Ex{self._suffix}")
        data_type = getattr(hip.hipDataType, _TYPES[call.dtype])
        operations = [
            getattr(
                api.hipblasOperation_t, "HIPBLAS_OP_T" if operand.transposed else "HIPBLAS_OP_N"
            )
            for operand in (left, right)
        ]

        def launch(addresses: Addresses) -> None:
            def matrix(tensor: str, leading: int, stride: int) -> list[object]:
                return [addresses[tensor], data_type, leading, *[stride] * batched]

            result = gemm(
                *(self._handle, *operations, call.rows, call.columns, call.depth, addressof(ONE)),
                *matrix(left.tensor, left.leading, left.batch_stride),
                *matrix(right.tensor, right.leading, right.batch_stride),
                addressof(ZERO),
                *matrix("c", call.rows, call.rows * call.columns),
                *[call.batch] * batched,
                api.hipblasComputeType_t.HIPBLAS_COMPUTE_32F,
                api.hipblasGemmAlgo_t.HIPBLAS_GEMM_DEFAULT,
            )
            _unwrap(result)

        return Kernel(launch)


class Hipfft:
    family, title = VENDOR_HIPFFT.name, "hipFFT"

    def __init__(self, stream: Any, runtime: str) -> None:
        from hip import hipfft  # a separate package since hip-python 10

        # Without this file, rocFFT would compile its kernels again in every process.
        os.environ.setdefault("ROCFFT_RTC_CACHE_PATH", str(cache_folder() / "rocfft.db"))
        with suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
        self._api, self._stream = hipfft, stream
        self._plan: Any = None
        self._call("Destroy", self._call("Create"))  # the library loads at its first call
        self.version = f"hipfft-hip-{runtime}"

    def _call(self, name: str, *arguments: object) -> Any:
        status, *outputs = getattr(self._api, f"hipfft{name}")(*arguments)
        check_fft_status(int(status), "hipFFT")
        return outputs[0] if outputs else None

    def prepare(self, problem: Problem, config: Config) -> Kernel:
        call = FftCall.of(problem)
        if self._plan is not None:
            self._api.hipfftDestroy(self._plan)  # unchecked: it fails if planning did
            self._plan = None
        self._plan = plan = self._call("Create")
        self._call("SetAutoAllocation", plan, 0)
        layouts = [
            argument
            for lengths, stride, distance in (call.input, call.output)
            for argument in (addressof(lengths), stride, distance)
        ]
        workspace_bytes = self._call(
            "MakePlanMany64",
            *(plan, len(call.lengths), addressof(call.lengths), *layouts),
            *(getattr(self._api.hipfftType, f"HIPFFT_{call.kind}"), call.batch),
        )
        self._call("SetStream", plan, self._stream)

        def launch(addresses: Addresses) -> None:
            if workspace_bytes:
                self._call("SetWorkArea", plan, addresses["workspace"])
            source, result = addresses["x"], addresses[call.result]
            self._call(f"Exec{call.kind}", plan, source, result, *call.direction)

        return Kernel(launch, workspace_bytes=int(workspace_bytes))
