"""Records the kernel calls that a description's `launch` makes, as plain data, with no device."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tilewright.core.dtypes import element_bytes, parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.gpu_runner.drivers.base import Dim3
from tilewright.gpu_runner.kernels.compiler import CodeObject

_ALIGNMENT = 256  # of each workspace tensor, in bytes
_DTYPES = ("fp64", "fp32", "fp16", "bf16", "fp8", "bf8", "int32", "int8")
_ARRAY_DTYPES = {
    "float64": "fp64", "float32": "fp32", "float16": "fp16",
    "int64": "int64", "int32": "int32", "int8": "int8", "uint8": "uint8",
}  # fmt: skip


@dataclass(frozen=True)
class DeviceTensor:
    """A placeholder for device memory during a recording. Its methods follow PyTorch's names."""

    slot: str  # its key in a launch's `Addresses`
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0  # in bytes
    on_zero: Callable[["DeviceTensor"], None] | None = None

    @classmethod
    def declare(cls, slot: str, spec: Any) -> Self:
        """Parse `(dtype, shape)`, or `(dtype, shape, "c")` for column-major last two axes."""
        if not isinstance(spec, tuple | list) or len(spec) not in (2, 3):
            raise TilewrightError(f'Give a tensor as ("fp16", (m, k)), not as {spec!r:.60}')
        dtype, sizes, order = spec if len(spec) == 3 else (spec[0], spec[1], "r")
        if (dtype := parse_dtype(str(dtype))) not in _DTYPES:
            raise TilewrightError(f"A tensor cannot be {dtype}. Choose from: {', '.join(_DTYPES)}")
        try:
            shape = tuple(map(operator.index, sizes))
        except TypeError:
            shape = ()
        if min(shape, default=0) < 1:
            raise TilewrightError(f"A shape is a tuple of whole numbers from 1 up, not {sizes!r}")
        if order not in ("r", "c") or (order == "c" and len(shape) < 2):
            raise TilewrightError(f'An order is "r", or "c" for a matrix, and not {order!r}')
        if order == "c":
            return cls.declare(slot, (dtype, _last_two_swapped(shape))).mT
        return cls(slot, dtype, shape, _dense_strides(shape))

    @classmethod
    def from_array(cls, slot: str, array: NDArray[Any]) -> Self:
        if array.dtype.name not in _ARRAY_DTYPES or not array.size or not array.ndim:
            raise TilewrightError(f"An array needs elements, of one of: {', '.join(_ARRAY_DTYPES)}")
        return cls(slot, _ARRAY_DTYPES[array.dtype.name], array.shape, _dense_strides(array.shape))

    @property
    def mT(self) -> Self:
        shape, strides = _last_two_swapped(self.shape), _last_two_swapped(self.strides)
        return replace(self, shape=shape, strides=strides)

    T = mT

    @property
    def nbytes(self) -> int:
        width = {"int64": 8, "uint8": 1}.get(self.dtype) or int(element_bytes(self.dtype))
        return self.numel() * width

    def numel(self) -> int:
        return math.prod(self.shape)

    def stride(self, axis: int | None = None) -> Any:
        return self.strides if axis is None else self.strides[axis]

    def zero_(self) -> Self:
        if self.on_zero is None:
            raise TilewrightError("Only `out` and tensors from `empty` may be zeroed")
        self.on_zero(self)
        return self


def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _last_two_swapped(values: tuple[int, ...]) -> tuple[int, ...]:
    return (*values[:-2], *values[:-3:-1])


CallArgument = DeviceTensor | int | float


@dataclass(frozen=True)
class KernelCall:
    """One launch of one kernel."""

    name: str
    key: str  # identifies its build, together with the architecture and the compiler
    facts: dict[str, Any]  # how this build differs from the kernel's others, for builds.json
    compile: Callable[[], CodeObject]
    grid: Dim3
    arguments: tuple[CallArgument, ...]
    block: Dim3 | None = None  # None if the compiler decides the block and the shared memory
    shared_bytes: int = 0


@dataclass
class LaunchRecording:
    """The steps of one launch, in order: kernel calls, and tensors to zero."""

    steps: list[KernelCall | DeviceTensor] = field(default_factory=list)
    workspace_bytes: int = 0

    @property
    def calls(self) -> list[KernelCall]:
        return [step for step in self.steps if isinstance(step, KernelCall)]

    def add(self, call: KernelCall) -> None:
        if min(call.grid):  # skip an empty grid, as Triton does
            self.steps.append(call)

    def writable(self, tensor: DeviceTensor) -> DeviceTensor:
        """Return a copy of `tensor` whose `zero_` adds a step to this recording."""
        return replace(tensor, on_zero=self.steps.append)

    def empty(self, dtype: str, shape: tuple[int, ...]) -> DeviceTensor:
        """Allocate a tensor in the workspace. This is `empty` in a description's `launch`."""
        tensor = DeviceTensor.declare("workspace", (dtype, shape))
        tensor = replace(tensor, offset=self.workspace_bytes)
        self.workspace_bytes += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
        return self.writable(tensor)


def launch_dims(label: str, value: Any) -> Dim3:
    """Return a grid or a block as three sizes, from one to three whole numbers."""
    try:
        sizes = [*map(operator.index, value if isinstance(value, tuple | list) else [value])]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0:
        raise TilewrightError(f"A {label} is one to three whole numbers, not {value!r}")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def call_argument(argument: object) -> CallArgument:
    """Return a kernel's argument as a tensor or a Python number, or raise."""
    argument = argument.item() if isinstance(argument, np.generic) else argument
    if not isinstance(argument, DeviceTensor | int | float):
        raise TilewrightError(
            f"A kernel's argument is a tensor or a number, and {argument!r:.60} is neither"
        )
    return argument
