"""A problem's tensors, and the random values that its inputs hold."""

from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.gpu_runner.operands.encodings import Floats, Ints, decode, encode, size_of

# An input repeats one random pattern, so the host knows any element without reading the device.
# Its length is prime: no row or tile of an operand lines up with a repeat.
PERIOD = 1_048_573
VARIANCE = 1 / 3  # of the pattern, which is uniform on (-1, 1)
POISON = 0xFF  # bytes of this are NaN in every dtype of an output


class Access(Enum):
    READ = auto()
    WRITTEN = auto()
    CLOBBERED = auto()  # read, and perhaps overwritten


class Tensor(NamedTuple):
    name: str
    encoding: str
    elements: int
    access: Access = Access.READ

    @property
    def size(self) -> int:
        return self.elements * size_of(self.encoding)

    @property
    def pattern(self) -> NDArray[Any]:
        return _pattern(self.name, self.encoding)

    def values_at(self, offsets: Ints) -> Floats:
        """Elements of an input that lies at the start of its pool."""
        repeats = self.elements > PERIOD
        values = _values(self.name, self.encoding)
        return values.take(offsets % PERIOD if repeats else offsets).astype(np.float64)


@cache
def _pattern(name: str, encoding: str) -> NDArray[Any]:
    """Each input has its own, or a row of one could line up with a column of another."""
    return encode(np.random.default_rng(list(name.encode())).uniform(-1, 1, PERIOD), encoding)


@cache
def _values(name: str, encoding: str) -> Floats:
    return decode(_pattern(name, encoding), encoding)
