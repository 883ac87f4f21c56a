"""cuBLAS and cuFFT, called through ctypes because cuda-bindings does not cover them."""

import ctypes
from ctypes import byref, c_int, c_longlong, c_size_t, c_void_p

from cuda.pathfinder import load_nvidia_dynamic_lib

from tilewright.core.built_in_families import VENDOR_CUBLAS, VENDOR_CUFFT
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.kernel import Addresses, CannotRun, Kernel
from tilewright.gpu_runner.vendors.base import (
    ONE,
    ZERO,
    FftCall,
    GemmCall,
    LibraryError,
    check_fft_status,
)

_TRANSFORM_TYPES = {"R2C": 0x2A, "C2R": 0x2C, "C2C": 0x29, "D2Z": 0x6A, "Z2D": 0x6C, "Z2Z": 0x69}
_DATA_TYPES = {"fp32": 0, "fp16": 2, "bf16": 14}  # cudaDataType
_COMPUTE_32F, _DEFAULT_ALGORITHM = 68, -1
_NOT_SUPPORTED = 15
# Keep split-K sums in fp32, as the kernels that cuBLAS is compared with do.
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16


def _check_blas_status(status: int) -> None:
    if status == _NOT_SUPPORTED:
        raise CannotRun("cuBLAS does not support this problem")
    if status:
        raise LibraryError(f"cuBLAS status {status}")


class Cublas:
    family, title = VENDOR_CUBLAS.name, "cuBLAS"

    def __init__(self, stream: int) -> None:
        self._library = library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        self._handle, version = c_void_p(), c_int()
        _check_blas_status(library.cublasCreate_v2(byref(self._handle)))
        _check_blas_status(library.cublasSetStream_v2(self._handle, c_void_p(stream)))
        _check_blas_status(
            library.cublasSetMathMode(self._handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
        )
        _check_blas_status(library.cublasGetVersion_v2(self._handle, byref(version)))
        number = version.value
        self.version = f"cublas-{number // 10000}.{number // 100 % 100}.{number % 100}"

    def prepare(self, problem: Problem, config: Config) -> Kernel:
        call = GemmCall.of(problem)
        batched = call.batch > 1
        gemm = self._library.cublasGemmStridedBatchedEx if batched else self._library.cublasGemmEx
        pointers = {name: c_void_p() for name in "abc"}

        def matrix(tensor: str, leading: int, stride: int) -> list[object]:
            return [
                pointers[tensor],
                _DATA_TYPES[call.dtype],
                leading,
                *[c_longlong(stride)] * batched,
            ]

        left, right = call.left, call.right
        arguments = [
            *(self._handle, int(left.transposed), int(right.transposed)),
            *(call.rows, call.columns, call.depth, byref(ONE)),
            *matrix(left.tensor, left.leading, left.batch_stride),
            *matrix(right.tensor, right.leading, right.batch_stride),
            byref(ZERO),
            *matrix("c", call.rows, call.rows * call.columns),
            *[call.batch] * batched,
            *(_COMPUTE_32F, _DEFAULT_ALGORITHM),
        ]

        def launch(addresses: Addresses) -> None:
            for name, pointer in pointers.items():
                pointer.value = addresses[name]
            _check_blas_status(gemm(*arguments))

        return Kernel(launch)


class Cufft:
    family, title = VENDOR_CUFFT.name, "cuFFT"

    def __init__(self, stream: int) -> None:
        self._library = ctypes.CDLL(load_nvidia_dynamic_lib("cufft").abs_path)
        self._stream = c_void_p(stream)
        self._plan: c_int | None = None
        parts = [c_int() for _ in range(3)]
        for property_type, part in enumerate(parts):
            self._call("GetProperty", property_type, byref(part))
        self.version = f"cufft-{'.'.join(str(part.value) for part in parts)}"

    def _call(self, name: str, *arguments: object) -> None:
        check_fft_status(getattr(self._library, f"cufft{name}")(*arguments), "cuFFT")

    def prepare(self, problem: Problem, config: Config) -> Kernel:
        call = FftCall.of(problem)
        if self._plan is not None:
            self._library.cufftDestroy(self._plan)  # unchecked: it fails if planning did
        self._plan, workspace_bytes = c_int(), c_size_t()
        plan = self._plan
        self._call("Create", byref(plan))
        self._call("SetAutoAllocation", plan, 0)
        layouts = [
            argument
            for lengths, stride, distance in (call.input, call.output)
            for argument in (lengths, c_longlong(stride), c_longlong(distance))
        ]
        self._call(
            "MakePlanMany64",
            *(plan, len(call.lengths), call.lengths, *layouts),
            *(_TRANSFORM_TYPES[call.kind], c_longlong(call.batch), byref(workspace_bytes)),
        )
        self._call("SetStream", plan, self._stream)

        def launch(addresses: Addresses) -> None:
            source, result = c_void_p(addresses["x"]), c_void_p(addresses[call.result])
            self._call("SetWorkArea", plan, c_void_p(addresses["workspace"]))
            self._call(f"Exec{call.kind}", plan, source, result, *call.direction)

        return Kernel(launch, workspace_bytes=workspace_bytes.value)
