"""The suites that sweep a list of lengths at one batch, and the unions of those."""

from collections.abc import Iterator

from tilewright.suites.fft import lengths
from tilewright.suites.fft.lengths import powers, primes
from tilewright.suites.fft.rows import Row
from tilewright.suites.fft.sweep import COMPLEX, REAL, SINGLE, kinds, sweep


def md() -> Iterator[Row]:
    return sweep("md", lengths.MD, 10)


def misc2d() -> Iterator[Row]:
    return sweep("misc2d", lengths.MISC_2D, 1)


def misc3d() -> Iterator[Row]:
    return sweep("misc3d", lengths.MISC_3D, 1)


def real_fusion_lds_1d() -> Iterator[Row]:
    return sweep("real_fusion_lds_1d", lengths.REAL_FUSION_1D, 10000, REAL)


def real_fusion_lds_2d() -> Iterator[Row]:
    return sweep("real_fusion_lds_2d", lengths.REAL_FUSION_2D, 1000, REAL)


def simple_large_1d() -> Iterator[Row]:
    return sweep("C2C_L1D", lengths.SIMPLE_LARGE_1D, 8000, COMPLEX)


def large1d() -> Iterator[Row]:
    return sweep("large1d", lengths.LARGE_1D, 10000, COMPLEX)


def generated1d(step: int = 1) -> Iterator[Row]:
    return sweep("generated1d", lengths.generated()[::step], 1000)


def generated2d() -> Iterator[Row]:
    # This and the next are 1D in rocFFT too, and results must stay comparable.
    return sweep("generated2d", lengths.generated(1024), 100)


def generated3d() -> Iterator[Row]:
    return sweep("generated3d", lengths.generated(512), 1)


def mixed1d(step: int = 1) -> Iterator[Row]:
    return sweep("mixed", lengths.MIXED[::step], 10000)


def prime() -> Iterator[Row]:
    return sweep("prime", primes(11, 1000), 10000)


def prime_limited() -> Iterator[Row]:
    return sweep("prime", (23, 521, 997), 10000)


def small_prime_extended() -> Iterator[Row]:
    return sweep("small_prime_extended", primes(32, 8192), 10000)


def large_prime_extended() -> Iterator[Row]:
    return sweep("large_prime_extended", primes(8192, 65536), 1000)


def prime_2d() -> Iterator[Row]:
    return sweep("prime_2D", [(n, n) for n in primes(32, 256)], 1000)


def prime_3d() -> Iterator[Row]:
    return sweep("prime_3D", [(n, n, n) for n in primes(32, 256)], 100)


def non_supported_lengths_1d() -> Iterator[Row]:
    return sweep("non_supported_lengths_1D", lengths.non_supported(), 10000)


def batched_1d_small_r2c() -> Iterator[Row]:
    return sweep("small1d", lengths.SMALL_1D, 10000, REAL)


def real_2d_single_kernel() -> Iterator[Row]:
    shapes = ((32, 32), (64, 32), (32, 64), (64, 64), (96, 96), (100, 100))
    return sweep("2D_SINGLE", shapes, 2**18, kinds(SINGLE, in_place=False, real=True))


def short_test() -> Iterator[Row]:
    return sweep("short_test", (8, 16, 32, 2**32), 1, COMPLEX)


def benchmarks() -> Iterator[Row]:
    for rank, least, most in ((1, 256, 2**29), (2, 64, 32768), (3, 16, 1024)):
        yield from sweep("benchmark", [(n,) * rank for n in powers((2, 3), least, most)], 1)


def unbatched_1d() -> Iterator[Row]:
    yield from simple_large_1d()
    yield from large1d()
    yield from generated1d(step=2)
    yield from mixed1d(step=2)
    yield from prime_limited()


def routine() -> Iterator[Row]:
    yield from benchmarks()
    yield from sweep("pow5", powers((5,), 5**4, 5**7), 5000)
    yield from sweep("pow7", powers((7,), 7**3, 7**6), 5000)
    for part in (md, prime_limited, large1d, misc2d, misc3d):
        yield from part()
