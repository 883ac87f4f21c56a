"""The acceptance suite, and the inputs of rocFFT's tuner, which are mostly drawn from it."""

from collections.abc import Iterator

from tilewright.suites.fft import lengths
from tilewright.suites.fft.rows import DEFAULT_TUNING, Row, Tuning
from tilewright.suites.fft.sweep import DOUBLE, SINGLE, kinds, sweep, sweep_by_length

_NARROW = Tuning(min_wgs=128, max_wgs=256)

_DOUBLE_BACKWARD = kinds(DOUBLE, inverse=True, in_place=False, real=False)
_SINGLE_REAL = kinds(SINGLE, in_place=False, real=True)


def qa() -> Iterator[Row]:
    large = [length for length in lengths.LARGE_1D if length != 10000]
    yield from sweep_by_length("qa1", large, 10000, kinds(DOUBLE, in_place=False, real=False))
    yield from sweep("qa10k", [10000], 10000, _DOUBLE_BACKWARD)
    yield from _slab(1, DEFAULT_TUNING)
    yield from _slab(10, DEFAULT_TUNING)
    yield from sweep_by_length("qa3md", lengths.MD, 10, _SINGLE_REAL)
    yield from _prime_powers(DEFAULT_TUNING)
    yield from sweep_by_length("qaReal3d10b", lengths.QA_REAL_3D, 10, _SINGLE_REAL)


def tuning_suite() -> Iterator[Row]:
    for length in lengths.LARGE_1D:
        batch = 10000 if length < 32256 else 5000
        yield from sweep("qa1", [length], batch, _DOUBLE_BACKWARD, _NARROW)
    yield from _slab(1, Tuning(max_wgs=256, full_token=True))
    yield from _slab(10, Tuning(max_wgs=256))
    yield from sweep_by_length("qa3md", lengths.MD, 10, _SINGLE_REAL, _NARROW)
    yield from _prime_powers(Tuning(min_wgs=128))


def tuning_example() -> Iterator[Row]:
    # rocFFT calls the backward rows `real_1d_fwd` too.
    for inverse, batch in ((False, 40000), (True, 1024)):
        over = kinds(DOUBLE, inverse=inverse, real=True)
        yield from sweep("real_1d_fwd", (243, 486, 16807, 16384), batch, over, _NARROW)

    real = kinds(DOUBLE, in_place=False, real=True)
    volumes = ((75, 55, 55), (208, 104, 104), (100, 100, 100), (200, 200, 200))
    yield from sweep("real_2d", ((55, 55), (64, 52), (52, 52)), 10000, real, _NARROW)
    yield from sweep("real_3d", volumes, 10, real, _NARROW)

    forward = kinds(DOUBLE, inverse=False, in_place=False, real=False)
    for rank, batch in ((1, 60000), (2, 8000), (3, 500)):
        yield from sweep(f"81_{rank}d", [(81,) * rank], batch, forward, _NARROW)


def tuning_2d_example() -> Iterator[Row]:
    over = kinds(SINGLE, inverse=False, in_place=False, real=False)
    return sweep("2D_SINGLE", ((81, 32), (81, 25), (125, 32)), 10000, over, Tuning(max_wgs=1024))


def _slab(batch: int, tuning: Tuning) -> Iterator[Row]:
    over = kinds(DOUBLE, inverse=False, real=False)
    return sweep(f"336x336x56_b{batch}", [(336, 336, 56)], batch, over, tuning)


def _prime_powers(tuning: Tuning) -> Iterator[Row]:
    over = kinds(SINGLE, inverse=False, in_place=True, real=False)
    yield from sweep("qa1d10b", lengths.QA_1D, 10, over, tuning)
    yield from sweep("qa2d10b", lengths.QA_2D, 10, over, tuning)
    yield from sweep("qa3d10b", lengths.QA_3D, 10, over, tuning)
