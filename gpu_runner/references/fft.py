"""The reference for FFTs of any size.

The input is an outer product of one short table for each axis. So is its spectrum, which therefore
takes only one short FFT for each axis to compute.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.core.families import ceil_div
from tilewright.core.ops.fft import NO_EXTRAS, Fft, FftOperand
from tilewright.gpu_runner.kernel import CannotRun, Skipped
from tilewright.gpu_runner.operands.encodings import UNIT_ROUNDOFF, Ints, size_of
from tilewright.gpu_runner.operands.tensors import Access, Tensor

_MAX_TABLE_LENGTH = 1 << 16
_FINE_WEIGHTS = 1 << 12  # each transform of a batch has a coarse weight times a fine one

Complexes = NDArray[np.complex128]


class Factor(NamedTuple):
    """The values along one axis: element i is coarse[i // len(fine)] * fine[i % len(fine)]."""

    coarse: Complexes
    fine: Complexes


class Separable(NamedTuple):
    """An FFT operand whose values are the outer product of one factor for each axis."""

    side: FftOperand
    factors: Sequence[Factor]

    def to_array(self) -> NDArray[np.inexact]:
        lines = (
            np.outer(*factor).ravel()[:length]
            for factor, (length, _) in zip(self.factors, self.side.axes, strict=True)
        )
        values: Complexes = reduce(np.multiply.outer, lines)
        return values if self.side.is_complex else values.real


@dataclass(frozen=True)
class TransformReference:
    """A known input to write to `source`, and the output then expected in `result`."""

    source: Tensor
    result: Tensor  # the same tensor, for an in-place transform
    tolerance: float
    pair: Callable[[], tuple[Separable, Separable]]  # deferred: the problem may not fit
    tables: Mapping[str, Ints] = field(default_factory=dict)

    @property
    def tensors(self) -> list[Tensor]:
        return list(dict.fromkeys((self.source, self.result)))


def fft_reference(fft: Fft, arch: str) -> TransformReference:
    if reason := fft.why_invalid():
        raise Skipped(reason)
    if fft.extras != NO_EXTRAS:
        options = (name for name, value in fft.extras._asdict().items() if np.any(value))
        raise CannotRun(f"the runner cannot time an FFT with {', '.join(options)}")
    counts = [size // size_of(fft.dtype) for size in fft.buffer_bytes]
    # A library may overwrite its input even out of place, as complex-to-real transforms do.
    source = Tensor("x", fft.dtype, counts[0], Access.CLOBBERED)
    result = source if fft.in_place else Tensor("c", fft.dtype, counts[1], Access.WRITTEN)
    # Rounding grows with the number of passes. Bluestein's algorithm makes three transforms.
    tolerance = UNIT_ROUNDOFF[fft.dtype] * 16 * (2 + math.log2(math.prod(fft.lengths)))
    return TransformReference(source, result, tolerance, lambda: _input_and_output(fft))


def _input_and_output(fft: Fft) -> tuple[Separable, Separable]:
    """Return the input and the expected output. Neither direction is normalised."""
    rng = np.random.default_rng(fft.lengths)
    fine = min(fft.batch, _FINE_WEIGHTS)
    weights = Factor(*(_random(rng, n, fft.real) for n in (ceil_div(fft.batch, fine), fine)))
    signal, spectrum = zip(*(_comb(rng, length, fft.real) for length in fft.lengths), strict=True)
    if not fft.inverse:
        return Separable(fft.input, (weights, *signal)), Separable(fft.output, (weights, *spectrum))
    scaled_weights = Factor(weights.coarse * math.prod(fft.lengths), weights.fine)
    return Separable(fft.input, (weights, *spectrum)), Separable(
        fft.output, (scaled_weights, *signal)
    )


def _comb(rng: np.random.Generator, length: int, real: bool) -> tuple[Factor, Factor]:
    """Return evenly spaced random impulses, and their transform. A short axis has no gaps."""
    if length <= _MAX_TABLE_LENGTH:
        values, one = _random(rng, length, real), np.ones(1, np.complex128)
        return Factor(values, one), Factor(one, np.fft.fft(values))
    divisors = np.arange(1, _MAX_TABLE_LENGTH + 1)
    impulses = int(divisors[length % divisors == 0][-1])
    interval = length // impulses
    values, impulse = _random(rng, impulses, real), np.zeros(interval, np.complex128)
    impulse[1] = 1
    coarse = np.exp(-2j * np.pi * np.arange(interval) / interval)
    fine = np.exp(-2j * np.pi * np.arange(impulses) / length) * np.fft.fft(values)
    return Factor(values, impulse), Factor(coarse, fine)


def _random(rng: np.random.Generator, count: int, real: bool) -> Complexes:
    """Return random values, as a random part of one table: drawing them anew is slow."""
    table = _random_table(real, 2 * max(count, _MAX_TABLE_LENGTH))
    start = rng.integers(len(table) - count)
    return table[start : start + count]


@cache
def _random_table(real: bool, count: int) -> Complexes:
    """No value is near zero, where an error would go unnoticed."""
    rng = np.random.default_rng(count)
    phases = rng.choice([-1, 1], count) if real else np.exp(2j * np.pi * rng.random(count))
    return np.asarray(rng.uniform(0.5, 1, count) * phases, np.complex128)
