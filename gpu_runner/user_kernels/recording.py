"""What a description's `launch` asked of the device, as plain data."""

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
from tilewright.gpu_runner.operands.encodings import Floats, Ints
from tilewright.gpu_runner.operands.tensors import Tensor

# MERGED: The tensors that a description declares: as its launch sees them, and as its reference does.

_DTYPES = ("fp64", "fp32", "fp16", "bf16", "fp8", "bf8", "int32", "int8")
_ARRAY_DTYPES = {
    "float64": "fp64", "float32": "fp32", "float16": "fp16",
    "int64": "int64", "int32": "int32", "int8": "int8", "uint8": "uint8",
}  # fmt: skip


@dataclass(frozen=True)
class DeviceTensor:
    """Stands for device memory while a launch is recorded. Its methods are named as torch's are."""

    slot: str  # the name of its memory among a launch's addresses
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0  # in bytes
    on_zero: Callable[["DeviceTensor"], None] | None = None

    @classmethod
    def declare(cls, slot: str, given: Any) -> Self:
        """From `(dtype, shape)`, or `(dtype, shape, "c")` for column-major in its last two axes."""
        if not isinstance(given, tuple | list) or len(given) not in (2, 3):
            raise TilewrightError(f'Give a tensor as ("fp16", (m, k)), not as {given!r:.60}')
        dtype, sizes, order = given if len(given) == 3 else (given[0], given[1], "r")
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
    def holding(cls, slot: str, array: NDArray[Any]) -> Self:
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


class HostTensor:
    """A random input for the reference. Only the elements that an index asks for are made."""

    def __init__(self, declared: DeviceTensor, tensor: Tensor) -> None:
        self.shape, self._strides, self._tensor = declared.shape, declared.strides, tensor

    def __getitem__(self, key: Any) -> Floats:
        parts = (
            np.broadcast_to(part, self.shape)[key]
            for part in offset_parts([np.arange(size) for size in self.shape], self._strides)
        )
        return self._tensor.values_at(np.asarray(sum(parts)))

    def __array__(self, *arguments: object, **options: object) -> Floats:
        raise TilewrightError("Index an input before using it, as a[rows], or a[:] for all of it")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.__array__()

    __matmul__ = __mul__ = __rmul__ = __add__ = __radd__ = __array__


def offset_parts(indices: list[Ints], strides: tuple[int, ...]) -> tuple[Ints, ...]:
    """One array for each axis. Their sum is the offset of each combination of `indices`."""
    return np.ix_(*(index * stride for index, stride in zip(indices, strides, strict=True)))


def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _last_two_swapped(values: tuple[int, ...]) -> tuple[int, ...]:
    return (*values[:-2], *values[:-3:-1])


KernelArgument = DeviceTensor | int | float

_ALIGNMENT = 256


@dataclass(frozen=True)
class KernelCall:
    """One launch of one kernel."""

    name: str
    key: str  # identifies its build, with the architecture and the compiler
    facts: dict[str, Any]  # what makes this build differ from the kernel's others, for people
    compile: Callable[[], CodeObject]
    grid: Dim3
    arguments: tuple[KernelArgument, ...]
    block: Dim3 | None = None  # None where the compiler decides it, and the shared memory
    shared_bytes: int = 0


@dataclass
class LaunchRecording:
    steps: list[KernelCall | DeviceTensor] = field(default_factory=list)  # a tensor is to be zeroed
    workspace_bytes: int = 0

    @property
    def calls(self) -> list[KernelCall]:
        return [step for step in self.steps if isinstance(step, KernelCall)]

    def add(self, call: KernelCall) -> None:
        if min(call.grid):  # as Triton does, pass over an empty grid
            self.steps.append(call)

    def writable(self, tensor: DeviceTensor) -> DeviceTensor:
        return replace(tensor, on_zero=self.steps.append)

    def empty(self, dtype: str, shape: tuple[int, ...]) -> DeviceTensor:
        tensor = DeviceTensor.declare("workspace", (dtype, shape))
        tensor = replace(tensor, offset=self.workspace_bytes)
        self.workspace_bytes += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
        return self.writable(tensor)


def launch_dims(what: str, given: Any) -> Dim3:
    """A grid or a block, from a whole number or up to three."""
    try:
        found = [*map(operator.index, given if isinstance(given, tuple | list) else [given])]
    except TypeError:
        found = []
    if not 1 <= len(found) <= 3 or min(found) < 0:
        raise TilewrightError(f"A {what} is one to three whole numbers, not {given!r}")
    x, y, z = (*found, 1, 1)[:3]
    return x, y, z


def kernel_argument(argument: object) -> KernelArgument:
    argument = argument.item() if isinstance(argument, np.generic) else argument
    if not isinstance(argument, DeviceTensor | int | float):
        raise TilewrightError(
            f"A kernel's argument is a tensor or a number, and {argument!r:.60} is neither"
        )
    return argument
