"""A problem's tensors, and the random values that its inputs hold."""

from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.gpu_runner.operands.encodings import Floats, Ints, decode, encode, size_of

# An input repeats one random pattern, so the host knows any element without reading the device. The
# period is prime, so no row or tile of an operand lines up with it.
PERIOD = 1_048_573
VARIANCE = 1 / 3  # of the pattern, which is uniform on (-1, 1)
POISON = 0xFF  # a value made of these bytes is NaN in every floating-point dtype
_LEVELS = 1 << 16  # the values that a pattern is drawn from, since encoding each element is slow


class Access(Enum):
    READ = auto()
    WRITTEN = auto()
    CLOBBERED = auto()  # read, and perhaps overwritten


class Tensor(NamedTuple):
    name: str
    encoding: str
    elements: int
    access: Access = Access.READ
    amplitude: float = 1.0  # of an input's random values

    @property
    def size(self) -> int:
        return self.elements * size_of(self.encoding)

    @property
    def pattern(self) -> NDArray[Any]:
        return _pattern(self.name, self.encoding, self.amplitude)

    @property
    def pattern_name(self) -> str:
        """A name that two inputs share only if they hold the same values."""
        return f"{self.name} {self.encoding} {self.amplitude}"

    def values_at(self, offsets: Ints) -> Floats:
        """Return elements of an input that starts at the beginning of its pool."""
        if self.elements > PERIOD:
            offsets = offsets - offsets // PERIOD * PERIOD  # NumPy's % is several times slower
        return _values(self.name, self.encoding, self.amplitude).take(offsets).astype(np.float64)


@cache
def _pattern(name: str, encoding: str, amplitude: float) -> NDArray[Any]:
    """Return an input's random values. Inputs differ, or a row of A could equal a column of B."""
    rng = np.random.default_rng(list(name.encode()))
    levels = encode(rng.uniform(-amplitude, amplitude, _LEVELS), encoding)
    return levels.take(rng.integers(_LEVELS, size=PERIOD, dtype=np.uint16))


@cache
def _values(name: str, encoding: str, amplitude: float) -> Floats:
    return decode(_pattern(name, encoding, amplitude), encoding)
