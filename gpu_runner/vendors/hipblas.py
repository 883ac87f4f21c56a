"""hipBLAS, through hip-python."""

from ctypes import addressof
from typing import Any

from hip import hip

from tilewright.core.families.gemm import VENDOR_HIPBLAS
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.kernel import Addresses, CannotRun, Kernel
from tilewright.gpu_runner.vendors.base import Library, LibraryError, load
from tilewright.gpu_runner.vendors.blas import ONE, ZERO, GemmCall

_TYPES = {"fp32": "HIP_R_32F", "fp16": "HIP_R_16F", "bf16": "HIP_R_16BF"}


def _unwrap(result: tuple[Any, ...]) -> Any:
    status, *outputs = result
    if status.name == "HIPBLAS_STATUS_NOT_SUPPORTED":
        raise CannotRun("hipBLAS does not support this problem")
    if int(status):
        raise LibraryError(status.name)
    return outputs[0] if outputs else None


class _Hipblas:
    family = VENDOR_HIPBLAS.name

    def __init__(self, stream: Any, runtime: str) -> None:
        from hip import hipblas  # a package of its own since hip-python 10

        # In ROCm 6 the plain names take other enums, and would misread these arguments.
        self._suffix = "_v2" if int(runtime.partition(".")[0]) < 7 else ""
        if not hasattr(hipblas, f"hipblasGemmEx{self._suffix}"):
            raise RuntimeError(f"HIP {runtime} needs hip-python~=6.4.0")
        self._api, self._handle = hipblas, _unwrap(hipblas.hipblasCreate())
        _unwrap(hipblas.hipblasSetStream(self._handle, stream))
        self.version = f"hipblas-rocm-{runtime}"

    def prepare(self, problem: Problem) -> Kernel:
        call = GemmCall.of(problem)
        api, batched, left, right = self._api, call.batch > 1, call.left, call.right
        gemm = getattr(api, f"hipblasGemm{'StridedBatched' * batched}Ex{self._suffix}")
        kind = getattr(hip.hipDataType, _TYPES[call.dtype])
        operations = [
            getattr(api.hipblasOperation_t, "HIPBLAS_OP_T" if each.transposed else "HIPBLAS_OP_N")
            for each in (left, right)
        ]

        def launch(addresses: Addresses) -> None:
            def matrix(tensor: str, leading: int, stride: int) -> list[object]:
                return [addresses[tensor], kind, leading, *[stride] * batched]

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


def open_hipblas(stream: Any, runtime: str) -> Library:
    return load(_Hipblas.family, "hipBLAS", lambda: _Hipblas(stream, runtime))
