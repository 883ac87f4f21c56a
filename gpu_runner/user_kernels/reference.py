"""Computes the expected output of a user's kernel on the host, for a sample of its elements."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.operands.encodings import Floats, Ints, encoding_on
from tilewright.gpu_runner.operands.tensors import Access, Tensor
from tilewright.gpu_runner.user_kernels.description import KernelDescription
from tilewright.gpu_runner.user_kernels.recording import DeviceTensor

# The rows, and the columns, that are compared. Each costs the host about k elements of an input.
_MIN_LINES, _MAX_LINES, _TARGET_INPUT_ELEMENTS = 64, 256, 1 << 19
_MAX_INPUT_ELEMENTS = (
    1 << 23
)  # a very long sum gets under _MIN_LINES, or the host would run out of memory
_LEADING_LINES = 3  # along each other axis, such as the batch


class SampledReference:
    """A problem's operands, and its expected values on a grid of rows and columns."""

    def __init__(self, description: KernelDescription, problem: Problem, arch: str) -> None:
        self._description, self._script, self._problem = description, description.script, problem
        self._operands = inputs, arrays, out = description.operands(problem)
        self.tolerance = description.tolerance

        def as_operand(tensor: DeviceTensor, access: Access = Access.READ) -> Tensor:
            return Tensor(tensor.slot, encoding_on(arch, tensor.dtype), tensor.numel(), access)

        self._random_inputs = {
            name: as_operand(tensor) for name, tensor in inputs.items() if name not in arrays
        }
        self.out = as_operand(out, Access.WRITTEN)
        self.tensors = [*self._random_inputs.values(), self.out]
        self.tables = {inputs[name].slot: array for name, array in arrays.items()}

    @cached_property
    def _indices(self) -> list[Ints]:
        rng = np.random.default_rng(int(stable_hash(self._problem.key), 16))
        shape = self._operands.out.shape
        leading = [spread_indices(size, _LEADING_LINES, rng) for size in shape[:-2]]
        line_cost = self._line_length() * math.prod(map(len, leading))
        lines = min(max(_TARGET_INPUT_ELEMENTS // line_cost, _MIN_LINES), _MAX_LINES)
        lines = max(min(lines, _MAX_INPUT_ELEMENTS // line_cost), _LEADING_LINES)
        return leading + [spread_indices(size, lines, rng) for size in shape[-2:]]

    def _line_length(self) -> int:
        """Return about how many input elements one row or column of the output needs."""
        if self._problem.variant.has_shape:
            return self._problem.shape.k
        return max((max(t.shape[-2:]) for t in self._operands.inputs.values()), default=1)

    @property
    def offsets(self) -> Ints:
        """The offsets in the output of the elements that `expected` returns."""
        return np.ravel(sum(offset_parts(self._indices, self._operands.out.strides)))

    def expected(self) -> Floats:
        """Call the user's `reference`, and return the sampled elements as a flat array."""
        inputs, arrays, _ = self._operands
        host_inputs: dict[str, Any] = {
            name: HostTensor(inputs[name], tensor) for name, tensor in self._random_inputs.items()
        }
        if "indices" not in self._script.parameters("reference", "problem", "indices", *inputs):
            cause = "It must take indices, and work out only those elements of the output"
            raise self._script.error("reference", cause)
        indices = tuple(index.copy() for index in self._indices)
        answer = self._description.call(
            "reference", self._problem, indices=indices, **host_inputs, **arrays
        )
        with self._script.locating_errors("reference"):
            values: NDArray[np.float64] = np.asarray(answer, np.float64)
            if values.shape != (shape := tuple(map(len, indices))):
                raise TilewrightError(
                    f"It must return out[np.ix_(*indices)], of shape {shape}, not {values.shape}"
                )
            if not np.isfinite(values).all():
                raise TilewrightError(f"It gives NaN or infinity for {self._problem.key}")
        return values.ravel()


def spread_indices(size: int, count: int, rng: np.random.Generator) -> Ints:
    """Return up to `count` indices: both ends, and a random one from each interval between."""
    if size <= count:
        return np.arange(size)
    edges = 1 + np.arange(count - 1) * (size - 2) // (count - 2)
    return np.concatenate([[0], rng.integers(edges[:-1], edges[1:]), [size - 1]])


class HostTensor:
    """A random input for the user's `reference`. Only the elements indexed are generated."""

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
    """Return one array per axis, whose sum is the offset of each combination of `indices`."""
    return np.ix_(*(index * stride for index, stride in zip(indices, strides, strict=True)))
