"""cuBLAS, through ctypes: cuda-bindings does not cover it."""

import ctypes
from ctypes import byref, c_int, c_longlong, c_void_p

from cuda.pathfinder import load_nvidia_dynamic_lib

from tilewright.core.families.gemm import VENDOR_CUBLAS
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.kernel import Addresses, CannotRun, Kernel
from tilewright.gpu_runner.vendors.base import Library, LibraryError, load
from tilewright.gpu_runner.vendors.blas import ONE, ZERO, GemmCall

_TYPES = {"fp32": 0, "fp16": 2, "bf16": 14}  # cudaDataType
_COMPUTE_32F, _DEFAULT_ALGORITHM = 68, -1
_NOT_SUPPORTED = 15
# Sums stay in fp32 between slices too, as they do in the kernels that it is compared with.
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16


def _check(status: int) -> None:
    if status == _NOT_SUPPORTED:
        raise CannotRun("cuBLAS does not support this problem")
    if status:
        raise LibraryError(f"cuBLAS status {status}")


class _Cublas:
    family = VENDOR_CUBLAS.name

    def __init__(self, stream: int) -> None:
        self._library = library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        self._handle, version = c_void_p(), c_int()
        _check(library.cublasCreate_v2(byref(self._handle)))
        _check(library.cublasSetStream_v2(self._handle, c_void_p(stream)))
        _check(library.cublasSetMathMode(self._handle, _DISALLOW_REDUCED_PRECISION_REDUCTION))
        _check(library.cublasGetVersion_v2(self._handle, byref(version)))
        number = version.value
        self.version = f"cublas-{number // 10000}.{number // 100 % 100}.{number % 100}"

    def prepare(self, problem: Problem) -> Kernel:
        call = GemmCall.of(problem)
        batched = call.batch > 1
        gemm = self._library.cublasGemmStridedBatchedEx if batched else self._library.cublasGemmEx
        pointers = {name: c_void_p() for name in "abc"}

        def matrix(tensor: str, leading: int, stride: int) -> list[object]:
            return [pointers[tensor], _TYPES[call.dtype], leading, *[c_longlong(stride)] * batched]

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
            _check(gemm(*arguments))

        return Kernel(launch)


def open_cublas(stream: int) -> Library:
    return load(_Cublas.family, "cuBLAS", lambda: _Cublas(stream))
