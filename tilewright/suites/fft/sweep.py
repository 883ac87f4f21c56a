"""The loop that most suites are made of: every kind of transform, at every length."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from tilewright.core.ops.fft import PRECISIONS, Fft, Sizes
from tilewright.suites.fft.rows import DEFAULT_TUNING, Row, Tuning

SINGLE, DOUBLE = "fp32", "fp64"


class Kind(NamedTuple):
    """All of a packed transform but its sizes."""

    dtype: str
    inverse: bool
    in_place: bool
    real: bool

    def problem(self, lengths: Sizes, batch: int) -> Fft:
        dtype, inverse, in_place, real = self
        return Fft.of(lengths, dtype, inverse=inverse, real=real, in_place=in_place, batch=batch)


def kinds(
    dtype: str | None = None,
    *,
    inverse: bool | None = None,
    in_place: bool | None = None,
    real: bool | None = None,
) -> list[Kind]:
    """The kinds in rocFFT's usual order. An axis that is not given takes both its values."""
    axes = itertools.product(
        (SINGLE, DOUBLE) if dtype is None else (dtype,),
        (False, True) if inverse is None else (inverse,),
        (True, False) if in_place is None else (in_place,),
        (True, False) if real is None else (real,),
    )
    return list(itertools.starmap(Kind, axes))


EVERY_KIND = kinds()
COMPLEX = kinds(real=False)
REAL = kinds(real=True)


@cache
def tag(group: str, rank: int, kind: Kind) -> str:
    direction = "backward" if kind.inverse else "forward"
    domain = "real" if kind.real else "complex"
    placement = "in-place" if kind.in_place else "out-of-place"
    return f"{group}_{rank}D_{PRECISIONS[kind.dtype]}_{direction}_{domain}_{placement}"


def sweep(
    group: str,
    lengths: Iterable[int | Sizes],
    batch: int,
    over: Sequence[Kind] = EVERY_KIND,
    tuning: Tuning = DEFAULT_TUNING,
) -> Iterator[Row]:
    """Each length in the first kind of `over`, then each in the next."""
    shapes = [(length,) if isinstance(length, int) else length for length in lengths]
    for kind, shape in itertools.product(over, shapes):
        yield Row(kind.problem(shape, batch), tag(group, len(shape), kind), tuning)


def sweep_by_length(
    group: str,
    lengths: Iterable[int | Sizes],
    batch: int,
    over: Sequence[Kind],
    tuning: Tuning = DEFAULT_TUNING,
) -> Iterator[Row]:
    """The rows of `sweep`, with the length as the outer loop."""
    for length in lengths:
        yield from sweep(group, [length], batch, over, tuning)
