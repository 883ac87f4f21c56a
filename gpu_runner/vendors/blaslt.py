"""Lists and launches the solutions of hipBLASLt or cuBLASLt, whose C interfaces are the same."""

import ctypes
import struct
from ctypes import addressof, c_int32, c_int64, c_uint64
from typing import Any, NamedTuple, Protocol

from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem
from tilewright.core.ops.gemm import Gemm
from tilewright.core.solutions import FIRST_CHOICE, SOLUTION_AXIS
from tilewright.gpu_runner.kernel import Addresses, CannotRun, Kernel
from tilewright.gpu_runner.operands.encodings import encoding_on
from tilewright.gpu_runner.vendors.base import ONE, ZERO, GemmCall, LibraryError

MAX_SOLUTIONS = 2048
# PyTorch gives the library at least this much on a recent GPU, and cannot run what needs more.
_WORKSPACE_BYTES = 32 << 20
# The heuristic looks only at whether a bias or a scale is set, and at its alignment.
_UNREAD_ADDRESS = 256
_RESULT_TAIL = struct.Struct("Ni20x")  # after the algorithm: workspace, state and unused bytes
_DATA_TYPES = {
    "fp32": "R_32F", "fp16": "R_16F", "bf16": "R_16BF", "fp8": "R_8F_E4M3", "bf8": "R_8F_E5M2",
    "fp8_fnuz": "R_8F_E4M3_FNUZ", "bf8_fnuz": "R_8F_E5M2_FNUZ",
}  # fmt: skip


class Bindings(Protocol):
    """One vendor's functions and constants, by their names without the vendor's prefix."""

    title: str
    version: str
    handle: Any
    stream: Any
    algorithm_bytes: int
    preferences: dict[str, int]  # further attributes of 32 bits

    def constant(self, name: str) -> Any: ...
    def call(self, function: str, *arguments: object) -> None: ...
    def create(self, kind: str, *arguments: object) -> Any: ...
    def heuristic(self, *arguments: object) -> int:
        """Call MatmulAlgoGetHeuristic, and return the number of results."""

    def solution_name(self, algorithm: int) -> str:
        """Return what identifies the algorithm at this address, within this build."""


def check_status(status: int, not_supported: int, title: str) -> None:
    if status == not_supported:
        raise CannotRun(f"{title} does not support this problem")
    if status:
        raise LibraryError(f"{title} status {status}")


class _Solution(NamedTuple):
    algorithm: int  # its address
    workspace_bytes: int


class BlasLt:
    """A library whose solutions are the configs of a family."""

    family: str

    def __init__(self, bindings: Bindings, arch: str) -> None:
        self._bindings, self._arch, self.version = bindings, arch, bindings.version
        self._matmul: _Matmul | None = None

    def list_configs(self, problem: Problem) -> list[Config]:
        """Return `FIRST_CHOICE`, then every solution by its name, in the library's order."""
        return list(self._described(problem).solutions)

    def prepare(self, problem: Problem, config: Config) -> Kernel:
        """Return a kernel, which is valid until another problem is listed or prepared."""
        matmul = self._described(problem)
        if config not in matmul.solutions:
            raise CannotRun(f"{self.version} does not list this solution for this problem")
        return matmul.kernel(matmul.solutions[config])

    def _described(self, problem: Problem) -> "_Matmul":
        assert isinstance(problem, Gemm)
        if self._matmul and self._matmul.gemm != problem:
            self._matmul.destroy()
            self._matmul = None
        self._matmul = self._matmul or _Matmul(self._bindings, problem, self._arch)
        return self._matmul


class _Matmul:
    """The library's descriptors of one GEMM with a row-major C, and its solutions."""

    def __init__(self, api: Bindings, gemm: Gemm, arch: str) -> None:
        self._api, self.gemm = api, gemm
        call = GemmCall.of(gemm)
        # The library computes C^T = B^T A^T, so its A is the problem's B.
        self._pointers = {"BIAS": "bias"} if gemm.bias else {}
        if gemm.scaling != "none":
            self._pointers |= {"A_SCALE": "b_scale", "B_SCALE": "a_scale"}
        inputs, output = (
            api.constant(_DATA_TYPES[encoding_on(arch, dtype)])
            for dtype in (gemm.dtype, gemm.out_dtype)
        )
        left, right = call.left, call.right
        self._layouts = [
            self._layout(inputs, call, left.leading, left.batch_stride),
            self._layout(inputs, call, right.leading, right.batch_stride),
            self._layout(output, call, call.rows, call.rows * call.columns),
        ]
        self._operation = api.create("MatmulDesc", *map(api.constant, ("COMPUTE_32F", "R_32F")))
        self._describe_operation(call, output)
        self.solutions = self._list_solutions()

    def kernel(self, solution: _Solution) -> Kernel:
        api, (left, right, output) = self._api, self._layouts

        def launch(addresses: Addresses) -> None:
            for attribute, tensor in self._pointers.items():
                self._set(f"{attribute}_POINTER", c_uint64(addresses[tensor]))
            api.call(
                "Matmul",
                *(api.handle, self._operation, addressof(ONE)),
                *(addresses["b"], left, addresses["a"], right, addressof(ZERO)),
                *(addresses["c"], output, addresses["c"], output, solution.algorithm),
                *(addresses["workspace"], solution.workspace_bytes, api.stream),
            )

        return Kernel(launch, workspace_bytes=solution.workspace_bytes)

    def destroy(self) -> None:
        self._api.call("MatmulDescDestroy", self._operation)
        for layout in self._layouts:
            self._api.call("MatrixLayoutDestroy", layout)

    def _layout(self, data_type: Any, call: GemmCall, leading: int, elements: int) -> Any:
        """Describe a dense column-major matrix, whose columns have `leading` elements."""
        layout = self._api.create("MatrixLayout", data_type, leading, elements // leading, leading)
        if call.batch > 1:
            batch = {"BATCH_COUNT": c_int32(call.batch), "STRIDED_BATCH_OFFSET": c_int64(elements)}
            for name, value in batch.items():
                self._set_attribute("MatrixLayout", layout, f"MATRIX_LAYOUT_{name}", value)
        return layout

    def _describe_operation(self, call: GemmCall, output_type: Any) -> None:
        constant = self._api.constant
        values = {
            name: constant("OP_T" if operand.transposed else "OP_N")
            for name, operand in (("TRANSA", call.left), ("TRANSB", call.right))
        }
        if self.gemm.bias:
            values |= {"EPILOGUE": constant("EPILOGUE_BIAS"), "BIAS_DATA_TYPE": output_type}
        if self.gemm.scaling == "rowwise":
            mode = constant("MATMUL_MATRIX_SCALE_OUTER_VEC_32F")
            values |= {"A_SCALE_MODE": mode, "B_SCALE_MODE": mode}
        for name, value in values.items():
            self._set(name, c_int32(int(value)))
        for attribute in self._pointers:
            self._set(f"{attribute}_POINTER", c_uint64(_UNREAD_ADDRESS))

    def _list_solutions(self) -> dict[Config, _Solution]:
        api, (left, right, output) = self._api, self._layouts
        preference = api.create("MatmulPreference")
        wanted: dict[str, Any] = {name: c_int32(value) for name, value in api.preferences.items()}
        for name, value in (wanted | {"MAX_WORKSPACE_BYTES": c_uint64(_WORKSPACE_BYTES)}).items():
            self._set_attribute("MatmulPreference", preference, f"MATMUL_PREF_{name}", value)
        size = api.algorithm_bytes + _RESULT_TAIL.size
        problem = api.handle, self._operation, left, right, output, output, preference
        # A program asks for one solution, which need not head the list that it could ask for.
        self._results = [ctypes.create_string_buffer(size * n) for n in (1, MAX_SOLUTIONS)]
        found: dict[str, _Solution] = {}
        try:
            for results in self._results:
                count = api.heuristic(*problem, len(results) // size, addressof(results))
                for start in range(0, count * size, size):
                    workspace, state = _RESULT_TAIL.unpack_from(
                        results, start + api.algorithm_bytes
                    )
                    algorithm = addressof(results) + start
                    if not state and workspace <= _WORKSPACE_BYTES:
                        found.setdefault(
                            api.solution_name(algorithm), _Solution(algorithm, workspace)
                        )
        finally:
            api.call("MatmulPreferenceDestroy", preference)
        listed = {Config.of({SOLUTION_AXIS: name}): solution for name, solution in found.items()}
        return {FIRST_CHOICE: next(iter(found.values())), **listed} if found else {}

    def _set(self, name: str, value: Any) -> None:
        self._set_attribute("MatmulDesc", self._operation, f"MATMUL_DESC_{name}", value)

    def _set_attribute(self, kind: str, described: Any, name: str, value: Any) -> None:
        arguments = self._api.constant(name), addressof(value), ctypes.sizeof(value)
        self._api.call(f"{kind}SetAttribute", described, *arguments)
