"""Defines a row of a rocFFT suite, and the loops that generate most suites' rows."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from tilewright.core.ops.fft import PRECISIONS, Fft, Sizes

COLUMNS = (
    "suite", "tag", "length", "batch", "precision", "direction", "inplace", "real",
    "istride", "ostride", "idist", "odist", "min_wgs", "max_wgs", "full_token", "scaling",
)  # fmt: skip

SINGLE, DOUBLE = "fp32", "fp64"


class Kind(NamedTuple):
    """The properties of a packed transform, other than its lengths and batch."""

    dtype: str
    inverse: bool
    in_place: bool
    real: bool

    def problem(self, lengths: Sizes, batch: int) -> Fft:
        dtype, inverse, in_place, real = self
        return Fft.of(lengths, dtype, inverse=inverse, real=real, in_place=in_place, batch=batch)


class Tuning(NamedTuple):
    """Options for rocFFT's tuner: the work-group sizes to try, and how to key its result."""

    min_wgs: int = 64
    max_wgs: int = 512
    full_token: bool = False


DEFAULT_TUNING = Tuning()


class Row(NamedTuple):
    """A row of a suite. It builds its problem on demand, so that rows are cheap to count."""

    kind: Kind
    lengths: Sizes
    batch: int
    tag: str  # names a plot in rocFFT; it may contradict the problem, so never use it as a key
    tuning: Tuning = DEFAULT_TUNING
    strides: tuple[int, int] | None = None  # input and output, if the batch is interleaved
    scaling: str = ""  # "strong" or "weak" in the scaling suites
    devices: int = 1
    ranks: int = 1

    @property
    def problem(self) -> Fft:
        packed = self.kind.problem(self.lengths, self.batch)
        if not self.strides:
            return packed
        return replace(packed, istride=self.strides[:1], ostride=self.strides[1:], idist=1, odist=1)

    def columns(self, suite: str) -> dict[str, str]:
        """Return the row's `COLUMNS` as rocFFT spells them. `suite` is the name without `fft/`."""
        kind, layout = self.kind, (*self.strides, 1, 1) if self.strides else ("", "", "", "")
        values = (
            suite,
            self.tag,
            join_sizes(self.lengths),
            self.batch,
            PRECISIONS[kind.dtype],
            1 if kind.inverse else -1,
            _flag(kind.in_place),
            _flag(kind.real),
            *layout,
            self.tuning.min_wgs,
            self.tuning.max_wgs,
            _flag(self.tuning.full_token),
            self.scaling,
        )
        return dict(zip(COLUMNS, map(str, values), strict=True))


def join_sizes(sizes: Sizes) -> str:
    return "x".join(map(str, sizes))


def _flag(value: bool) -> str:
    return "true" if value else "false"


def kinds(
    dtype: str | None = None,
    *,
    inverse: bool | None = None,
    in_place: bool | None = None,
    real: bool | None = None,
) -> list[Kind]:
    """Return the kinds of transform in rocFFT's order. An omitted property takes both values."""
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
    """Return the tag that rocFFT gives to a row."""
    direction = "backward" if kind.inverse else "forward"
    domain = "real" if kind.real else "complex"
    placement = "in-place" if kind.in_place else "out-of-place"
    return f"{group}_{rank}D_{PRECISIONS[kind.dtype]}_{direction}_{domain}_{placement}"


def sweep(
    group: str,
    lengths: Iterable[int | Sizes],
    batch: int,
    transform_kinds: Sequence[Kind] = EVERY_KIND,
    tuning: Tuning = DEFAULT_TUNING,
) -> Iterator[Row]:
    """Yield a row for each kind of transform at each length, with the kind as the outer loop."""
    shapes = [(length,) if isinstance(length, int) else length for length in lengths]
    for kind, shape in itertools.product(transform_kinds, shapes):
        yield Row(kind, shape, batch, tag(group, len(shape), kind), tuning)


def sweep_by_length(
    group: str,
    lengths: Iterable[int | Sizes],
    batch: int,
    transform_kinds: Sequence[Kind],
    tuning: Tuning = DEFAULT_TUNING,
) -> Iterator[Row]:
    """Yield the rows of `sweep`, with the length as the outer loop."""
    for length in lengths:
        yield from sweep(group, [length], batch, transform_kinds, tuning)
