"""The reference for `fft`: a signal whose spectrum follows from one short FFT for each axis."""

import math

import numpy as np

from tilewright.core.families import ceil_div
from tilewright.core.ops.fft import NO_EXTRAS, Fft
from tilewright.gpu_runner.kernel import CannotRun, Skipped
from tilewright.gpu_runner.operands.encodings import UNIT_ROUNDOFF, size_of
from tilewright.gpu_runner.operands.tensors import Access, Tensor
from tilewright.gpu_runner.references.separable import (
    Complexes,
    Factor,
    Separable,
    TransformReference,
)

_MAX_TABLE_LENGTH = 1 << 16


def reference(fft: Fft, arch: str) -> TransformReference:
    if reason := fft.why_invalid():
        raise Skipped(reason)
    if fft.extras != NO_EXTRAS:
        asked = (name for name, value in fft.extras._asdict().items() if np.any(value))
        raise CannotRun(f"the runner cannot time an FFT with {', '.join(asked)}")
    counts = [size // size_of(fft.dtype) for size in fft.buffer_bytes]
    # A library may use its input as scratch even out of place, as c2r transforms do.
    source = Tensor("x", fft.dtype, counts[0], Access.CLOBBERED)
    result = source if fft.in_place else Tensor("c", fft.dtype, counts[1], Access.WRITTEN)
    # Rounding grows with the number of passes. Bluestein's algorithm makes three transforms.
    tolerance = UNIT_ROUNDOFF[fft.dtype] * 16 * (2 + math.log2(math.prod(fft.lengths)))
    return TransformReference(source, result, tolerance, lambda: _input_and_output(fft))


def _input_and_output(fft: Fft) -> tuple[Separable, Separable]:
    """The input and the output. Neither direction is normalised."""
    rng = np.random.default_rng(fft.lengths)
    fine = min(fft.batch, _MAX_TABLE_LENGTH)
    weights = Factor(*(_random(rng, n, fft.real) for n in (ceil_div(fft.batch, fine), fine)))
    signal, spectrum = zip(*(_comb(rng, length, fft.real) for length in fft.lengths), strict=True)
    if not fft.inverse:
        return Separable(fft.input, (weights, *signal)), Separable(fft.output, (weights, *spectrum))
    grown = Factor(weights.coarse * math.prod(fft.lengths), weights.fine)
    return Separable(fft.input, (weights, *spectrum)), Separable(fft.output, (grown, *signal))


def _comb(rng: np.random.Generator, length: int, real: bool) -> tuple[Factor, Factor]:
    """A line of random values at even intervals, and its transform. A short line has no gaps."""
    divisors = np.arange(1, min(length, _MAX_TABLE_LENGTH) + 1)
    teeth = int(divisors[length % divisors == 0][-1])
    interval = length // teeth
    values, shift = _random(rng, teeth, real), min(1, interval - 1)
    impulse = np.zeros(interval, np.complex128)
    impulse[shift] = 1
    coarse = np.exp(-2j * np.pi * shift * np.arange(interval) / interval)
    fine = np.exp(-2j * np.pi * shift * np.arange(teeth) / length) * np.fft.fft(values)
    return Factor(values, impulse), Factor(coarse, fine)


def _random(rng: np.random.Generator, count: int, real: bool) -> Complexes:
    """None is near zero, where an error would hide."""
    turns = rng.choice([-1, 1], count) if real else np.exp(2j * np.pi * rng.random(count))
    return np.asarray(rng.uniform(0.5, 1, count) * turns, np.complex128)
