"""The suites for several devices or ranks. As in rocFFT, the caller says how many."""

from collections.abc import Iterator

from tilewright.suites.fft import lengths
from tilewright.suites.fft.rows import Row, join_sizes
from tilewright.suites.fft.sweep import DOUBLE, SINGLE, Kind, kinds, sweep, tag


def mpi() -> Iterator[Row]:
    return sweep("mpi", lengths.MPI, 1, kinds(SINGLE, real=False))


def mgpu() -> Iterator[Row]:
    return sweep("mgpu", lengths.MULTI_GPU, 1, kinds(SINGLE, real=False))


def strong_scaling() -> Iterator[Row]:
    return _scaling("strong")


def weak_scaling() -> Iterator[Row]:
    return _scaling("weak")


def _scaling(mode: str) -> Iterator[Row]:
    kind = Kind(DOUBLE, inverse=False, in_place=False, real=False)
    for shape in (*lengths.SCALING_2D, *lengths.SCALING_3D):
        # rocFFT puts the batch where the rank goes, so every tag says 1D.
        label = tag(f"{mode}Scaling{join_sizes(shape)}", 1, kind)
        yield Row(kind.problem(shape, 1), label, scaling=mode)
