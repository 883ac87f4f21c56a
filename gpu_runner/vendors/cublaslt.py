"""cuBLASLt, called through ctypes because cuda-bindings does not cover it."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint16, c_uint32, c_void_p
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib

from tilewright.core.solutions import CUBLASLT
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.vendors.blaslt import BlasLt, check_status

_INVALID_VALUE, _NOT_SUPPORTED = 7, 15
_CONSTANTS = {
    "R_32F": 0, "R_16F": 2, "R_16BF": 14, "R_8F_E4M3": 28, "R_8F_E5M2": 29,
    "COMPUTE_32F": 68, "OP_N": 0, "OP_T": 1, "EPILOGUE_BIAS": 4,
    "MATRIX_LAYOUT_BATCH_COUNT": 5, "MATRIX_LAYOUT_STRIDED_BATCH_OFFSET": 6,
    "MATMUL_DESC_TRANSA": 3, "MATMUL_DESC_TRANSB": 4, "MATMUL_DESC_EPILOGUE": 7,
    "MATMUL_DESC_BIAS_POINTER": 8, "MATMUL_DESC_BIAS_DATA_TYPE": 26,
    "MATMUL_DESC_A_SCALE_POINTER": 17, "MATMUL_DESC_B_SCALE_POINTER": 18,
    "MATMUL_DESC_A_SCALE_MODE": 31, "MATMUL_DESC_B_SCALE_MODE": 32,
    "MATMUL_MATRIX_SCALE_OUTER_VEC_32F": 3,
    "MATMUL_PREF_MAX_WORKSPACE_BYTES": 1, "MATMUL_PREF_REDUCTION_SCHEME_MASK": 3,
}  # fmt: skip
_REDUCTION_IN_COMPUTE_TYPE = 2
# The type of each of an algorithm's attributes, by its number: its id, tile, split, reduction
# scheme, swizzle, custom option, stages, inner shape and cluster shape.
_ALGORITHM_ATTRIBUTES = (*[c_uint32] * 7, c_uint16, c_uint16)


class _Bindings:
    title, algorithm_bytes = "cuBLASLt", 64

    def __init__(self, stream: int) -> None:
        self._library = ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)
        self._library.cublasLtGetVersion.restype = c_size_t
        number = self._library.cublasLtGetVersion()
        self.version = f"cublaslt-{number // 10000}.{number // 100 % 100}.{number % 100}"
        self.stream, self.handle = stream, self.create("")
        # Keep split-K sums in fp32, as for cuBLAS: in bf16 they can fail the check.
        self.preferences = {"REDUCTION_SCHEME_MASK": _REDUCTION_IN_COMPUTE_TYPE}

    def constant(self, name: str) -> int:
        return _CONSTANTS[name]

    def call(self, function: str, *arguments: object) -> None:
        # Every number is passed in 64 bits, of which a parameter of 32 reads the lower half.
        words = (c_void_p(value) if isinstance(value, int) else value for value in arguments)
        status = getattr(self._library, f"cublasLt{function}")(*words)
        if status == _INVALID_VALUE:  # as for a scaling mode that this release lacks
            raise CannotRun(f"{self.title} refuses this problem in {function}")
        check_status(status, _NOT_SUPPORTED, self.title)

    def create(self, kind: str, *arguments: object) -> Any:
        created = c_void_p()
        self.call(f"{kind}Create", byref(created), *arguments)
        return created

    def heuristic(self, *arguments: object) -> int:
        count = c_int()
        self.call("MatmulAlgoGetHeuristic", *arguments, byref(count))
        return count.value

    def solution_name(self, algorithm: int) -> str:
        values = [kind() for kind in _ALGORITHM_ATTRIBUTES]
        for number, value in enumerate(values):
            buffer = byref(value), ctypes.sizeof(value), byref(c_size_t())
            self.call("MatmulAlgoConfigGetAttribute", algorithm, number, *buffer)
        return "-".join(str(value.value) for value in values)


class Cublaslt(BlasLt):
    family, title = CUBLASLT, _Bindings.title

    def __init__(self, stream: int, arch: str) -> None:
        super().__init__(_Bindings(stream), arch)
