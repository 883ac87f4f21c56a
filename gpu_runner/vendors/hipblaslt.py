"""hipBLASLt, called through hip-python."""

import ctypes
import os
from functools import cache
from typing import Any

from hip import hip

from tilewright.core.solutions import HIPBLASLT
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.vendors.blaslt import BlasLt, check_status

_REVISION_BYTES = 128
_NOT_SUPPORTED = 7


@cache
def _constants() -> dict[str, Any]:
    """Return the members of the enums that the calls take, without their vendor's prefix."""
    from hip import hipblas, hipblaslt

    own = ("MatmulDescAttributes", "MatrixLayoutAttribute", "MatmulPreferenceAttributes")
    enums = [getattr(hipblaslt, f"hipblasLt{name}_t") for name in (*own, "Epilogue")]
    enums += [hipblaslt.hipblasLtMatmulMatrixScale_t, hipblas.hipblasOperation_t]
    enums += [hipblas.hipblasComputeType_t, hip.hipDataType]
    members = (item for enum in enums for item in enum.__members__.items())
    return {name.partition("_")[2]: member for name, member in members}


class _Bindings:
    title, algorithm_bytes = "hipBLASLt", 24

    def __init__(self, stream: Any) -> None:
        try:
            from hip import hipblaslt
        except ImportError as error:
            raise ImportError("it needs hip-python[libraries] 10 or later") from error

        # With this set, the library's first choice would be that of an earlier export.
        os.environ.pop("HIPBLASLT_TUNING_OVERRIDE_FILE", None)
        self._api, self.stream = hipblaslt, stream
        self.preferences: dict[str, int] = {}
        self.handle = self.create("")
        revision = ctypes.create_string_buffer(_REVISION_BYTES)
        self.call("GetGitRevision", self.handle, ctypes.addressof(revision))
        number = self._call("GetVersion", self.handle)
        self.version = f"hipblaslt-{number}-{revision.value.decode()}"

    def constant(self, name: str) -> Any:
        if name not in _constants():
            raise CannotRun(f"this hip-python has no {name}")
        return _constants()[name]

    def call(self, function: str, *arguments: object) -> None:
        self._call(function, *arguments)

    def create(self, kind: str, *arguments: object) -> Any:
        return self._call(f"{kind}Create", *arguments)

    def heuristic(self, *arguments: object) -> int:
        return int(self._call("MatmulAlgoGetHeuristic", *arguments))

    def solution_name(self, algorithm: int) -> str:
        return str(ctypes.c_int32.from_address(algorithm).value)  # its index

    def _call(self, function: str, *arguments: object) -> Any:
        status, *outputs = getattr(self._api, f"hipblasLt{function}")(*arguments)
        check_status(int(status), _NOT_SUPPORTED, self.title)
        return outputs[0] if outputs else None


class Hipblaslt(BlasLt):
    family, title = HIPBLASLT, _Bindings.title

    def __init__(self, stream: Any, arch: str) -> None:
        super().__init__(_Bindings(stream), arch)
