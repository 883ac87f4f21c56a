"""What a user's kernel must give. The host works out a grid of elements spread over the output."""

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
from tilewright.gpu_runner.user_kernels.kernel_description import KernelDescription
from tilewright.gpu_runner.user_kernels.recording import (
    DeviceTensor,
    HostTensor,
    offset_parts,
)

# Along each of the output's last two axes. A line costs the host about k elements of an input.
_MIN_LINES, _MAX_LINES, _TARGET_TERMS = 64, 256, 1 << 19
_MAX_TERMS = 1 << 23  # a very long sum gets fewer lines still, or it would exhaust the host
_LEADING_LINES = 3  # along each other axis, such as the batch


class SampledReference:
    def __init__(self, description: KernelDescription, problem: Problem, arch: str) -> None:
        self._script, self._problem = description.script, problem
        self._operands = inputs, arrays, out = description.operands(problem)
        self.tolerance = description.tolerance

        def stored(tensor: DeviceTensor, use: Access = Access.READ) -> Tensor:
            return Tensor(tensor.slot, encoding_on(arch, tensor.dtype), tensor.numel(), use)

        self._random = {name: stored(each) for name, each in inputs.items() if name not in arrays}
        self.out = stored(out, Access.WRITTEN)
        self.tensors = [*self._random.values(), self.out]
        self.tables = {inputs[name].slot: array for name, array in arrays.items()}

    @cached_property
    def _indices(self) -> list[Ints]:
        rng = np.random.default_rng(int(stable_hash(self._problem.key), 16))
        shape = self._operands.out.shape
        leading = [spread_indices(size, _LEADING_LINES, rng) for size in shape[:-2]]
        terms = self._problem.shape.k * math.prod(map(len, leading))
        lines = min(max(_TARGET_TERMS // terms, _MIN_LINES), _MAX_LINES)
        lines = max(min(lines, _MAX_TERMS // terms), _LEADING_LINES)
        return leading + [spread_indices(size, lines, rng) for size in shape[-2:]]

    @property
    def offsets(self) -> Ints:
        """Where the elements of `expected` lie in the output."""
        return np.ravel(sum(offset_parts(self._indices, self._operands.out.strides)))

    def expected(self) -> Floats:
        inputs, arrays, _ = self._operands
        given: dict[str, Any] = {
            name: HostTensor(inputs[name], tensor) for name, tensor in self._random.items()
        }
        if "indices" not in self._script.parameters("reference", "problem", "indices", *inputs):
            cause = "It must take indices, and work out only those elements of the output"
            raise self._script.error("reference", cause)
        indices = tuple(index.copy() for index in self._indices)
        answer = self._script.call(
            "reference", problem=self._problem, indices=indices, **given, **arrays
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
    """Up to `count` indices: both ends, and one at random from each of equal stretches between."""
    if size <= count:
        return np.arange(size)
    edges = 1 + np.arange(count - 1) * (size - 2) // (count - 2)
    return np.concatenate([[0], rng.integers(edges[:-1], edges[1:]), [size - 1]])
