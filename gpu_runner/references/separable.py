"""Tensors that are outer products, so that a few short tables give every element of a huge one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.core.ops.fft import FftOperand
from tilewright.gpu_runner.operands.encodings import Ints
from tilewright.gpu_runner.operands.tensors import Tensor

Complexes = NDArray[np.complex128]


class Factor(NamedTuple):
    """One axis's values: element i is coarse[i // len(fine)] * fine[i % len(fine)]."""

    coarse: Complexes
    fine: Complexes


class Separable(NamedTuple):
    side: FftOperand
    factors: Sequence[Factor]  # one for each of the side's axes

    def whole(self) -> NDArray[np.inexact]:
        lines = (
            np.outer(*factor).ravel()[:length]
            for factor, (length, _) in zip(self.factors, self.side.axes, strict=True)
        )
        values: Complexes = reduce(np.multiply.outer, lines)
        return values if self.side.is_complex else values.real


@dataclass(frozen=True)
class TransformReference:
    """A check writes a known input to `source`, and then expects a known output in `result`."""

    source: Tensor
    result: Tensor  # the same tensor, for a transform in place
    tolerance: float
    pair: Callable[[], tuple[Separable, Separable]]  # deferred: the problem may not fit
    tables: Mapping[str, Ints] = field(default_factory=dict)

    @property
    def tensors(self) -> list[Tensor]:
        return list(dict.fromkeys((self.source, self.result)))
