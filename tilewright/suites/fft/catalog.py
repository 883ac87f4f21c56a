"""The rule that generates each of rocFFT's suites, and a table of them under rocFFT's names."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from tilewright.core.ops.fft import Sizes
from tilewright.suites.fft import lengths
from tilewright.suites.fft.lengths import powers, primes
from tilewright.suites.fft.rows import (
    COMPLEX,
    DEFAULT_TUNING,
    DOUBLE,
    EVERY_KIND,
    REAL,
    SINGLE,
    Kind,
    Row,
    Tuning,
    join_sizes,
    kinds,
    sweep,
    sweep_by_length,
    tag,
)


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
    # Despite their names, this suite and the next are 1D in rocFFT, and results must be comparable.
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
    for rank, shortest, longest in ((1, 256, 2**29), (2, 64, 32768), (3, 16, 1024)):
        yield from sweep("benchmark", [(n,) * rank for n in powers((2, 3), shortest, longest)], 1)


def unbatched_1d() -> Iterator[Row]:
    yield from simple_large_1d()
    yield from large1d()
    yield from generated1d(step=2)
    yield from mixed1d(step=2)
    yield from prime_limited()


def routine_run() -> Iterator[Row]:
    yield from benchmarks()
    yield from sweep("pow5", powers((5,), 5**4, 5**7), 5000)
    yield from sweep("pow7", powers((7,), 7**3, 7**6), 5000)
    for part in (md, prime_limited, large1d, misc2d, misc3d):
        yield from part()


_PLACEMENTS = (True, False)


def batched_1d() -> Iterator[Row]:
    for name, sizes in (("simpleL1D", lengths.SIMPLE_LARGE_1D), ("large1d", lengths.LARGE_1D)):
        for kind, length in product(EVERY_KIND, sizes):
            # rocFFT takes a row's tag and strides from its direction, but always runs it forward.
            # The strides are the packed distances, which for real data differ from the batch.
            tagged, forward = kind.problem((length,), length), kind._replace(inverse=False)
            packed = Row(forward, (length,), length, tag(f"batched_1d_contiguous_{name}", 1, kind))
            yield packed
            strided_tag = tag(f"batched_1d_strided_{name}", 1, kind)
            yield packed._replace(tag=strided_tag, strides=(tagged.idist, tagged.odist))


def batch_const_count() -> Iterator[Row]:
    axes = product((False, True), (SINGLE, DOUBLE), range(25, 33), _PLACEMENTS)
    for inverse, dtype, total, in_place in axes:
        kind = Kind(dtype, inverse, in_place, real=False)
        # rocFFT tags even the in-place rows as out-of-place.
        label = tag(f"footprint2exp{total}", 1, kind._replace(in_place=False))
        for exponent in range(4, total + 1):
            yield Row(kind, (2**exponent,), 2 ** (total - exponent), label)


def partial_pass() -> Iterator[Row]:
    batches = (1, 5, 20, 50, 100, 200, 500, 1000, 1500, 3000, 5000, 7500, 10000)
    for shape, real in product(lengths.PARTIAL_PASS, (True, False)):
        yield from _batch_sweep("partial_pass", shape, batches, real=real)


def large_1d_extended() -> Iterator[Row]:
    batches = (1, 10, 100, 1000, 10000)
    for length in lengths.LARGE_1D_EXTENDED:
        yield from _batch_sweep("large_1d_extended", (length,), batches, real=False)


def _batch_sweep(group: str, shape: Sizes, batches: Sequence[int], *, real: bool) -> Iterator[Row]:
    axes = product((False, True), (SINGLE, DOUBLE), _PLACEMENTS, batches)
    for inverse, dtype, in_place, batch in axes:
        kind = Kind(dtype, inverse, in_place, real)
        yield Row(kind, shape, batch, tag(group, len(shape), kind))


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
        yield Row(kind, shape, 1, label, scaling=mode)


_NARROW_TUNING = Tuning(min_wgs=128, max_wgs=256)

_DOUBLE_BACKWARD = kinds(DOUBLE, inverse=True, in_place=False, real=False)
_SINGLE_REAL = kinds(SINGLE, in_place=False, real=True)


def qa() -> Iterator[Row]:
    large = [length for length in lengths.LARGE_1D if length != 10000]
    yield from sweep_by_length("qa1", large, 10000, kinds(DOUBLE, in_place=False, real=False))
    yield from sweep("qa10k", [10000], 10000, _DOUBLE_BACKWARD)
    yield from _qa_slab(1, DEFAULT_TUNING)
    yield from _qa_slab(10, DEFAULT_TUNING)
    yield from sweep_by_length("qa3md", lengths.MD, 10, _SINGLE_REAL)
    yield from _qa_prime_powers(DEFAULT_TUNING)
    yield from sweep_by_length("qaReal3d10b", lengths.QA_REAL_3D, 10, _SINGLE_REAL)


def tuning_suite() -> Iterator[Row]:
    for length in lengths.LARGE_1D:
        batch = 10000 if length < 32256 else 5000
        yield from sweep("qa1", [length], batch, _DOUBLE_BACKWARD, _NARROW_TUNING)
    yield from _qa_slab(1, Tuning(max_wgs=256, full_token=True))
    yield from _qa_slab(10, Tuning(max_wgs=256))
    yield from sweep_by_length("qa3md", lengths.MD, 10, _SINGLE_REAL, _NARROW_TUNING)
    yield from _qa_prime_powers(Tuning(min_wgs=128))


def tuning_example() -> Iterator[Row]:
    # rocFFT calls the backward rows `real_1d_fwd` too.
    for inverse, batch in ((False, 40000), (True, 1024)):
        selected = kinds(DOUBLE, inverse=inverse, real=True)
        yield from sweep("real_1d_fwd", (243, 486, 16807, 16384), batch, selected, _NARROW_TUNING)

    real = kinds(DOUBLE, in_place=False, real=True)
    volumes = ((75, 55, 55), (208, 104, 104), (100, 100, 100), (200, 200, 200))
    yield from sweep("real_2d", ((55, 55), (64, 52), (52, 52)), 10000, real, _NARROW_TUNING)
    yield from sweep("real_3d", volumes, 10, real, _NARROW_TUNING)

    forward = kinds(DOUBLE, inverse=False, in_place=False, real=False)
    for rank, batch in ((1, 60000), (2, 8000), (3, 500)):
        yield from sweep(f"81_{rank}d", [(81,) * rank], batch, forward, _NARROW_TUNING)


def tuning_2d_example() -> Iterator[Row]:
    selected = kinds(SINGLE, inverse=False, in_place=False, real=False)
    return sweep(
        "2D_SINGLE", ((81, 32), (81, 25), (125, 32)), 10000, selected, Tuning(max_wgs=1024)
    )


def _qa_slab(batch: int, tuning: Tuning) -> Iterator[Row]:
    selected = kinds(DOUBLE, inverse=False, real=False)
    return sweep(f"336x336x56_b{batch}", [(336, 336, 56)], batch, selected, tuning)


def _qa_prime_powers(tuning: Tuning) -> Iterator[Row]:
    selected = kinds(SINGLE, inverse=False, in_place=True, real=False)
    yield from sweep("qa1d10b", lengths.QA_1D, 10, selected, tuning)
    yield from sweep("qa2d10b", lengths.QA_2D, 10, selected, tuning)
    yield from sweep("qa3d10b", lengths.QA_3D, 10, selected, tuning)


class Definition(NamedTuple):
    description: str
    rows: Callable[[], Iterator[Row]]


FFT_SUITES: dict[str, Definition] = {
    "md": Definition("3D grids from molecular dynamics", md),
    "qa": Definition("rocFFT's acceptance sizes", qa),
    "misc2d": Definition("Assorted 2D sizes", misc2d),
    "misc3d": Definition("Assorted 3D sizes", misc3d),
    "real_fusion_lds_1d": Definition("Real 1D at the shared-memory limit", real_fusion_lds_1d),
    "real_fusion_lds_2d": Definition("Real 2D at the shared-memory limit", real_fusion_lds_2d),
    "simpleL1D": Definition("Basic large complex 1D lengths", simple_large_1d),
    "large1d": Definition("Large complex 1D lengths", large1d),
    "generated1d": Definition("Every length with a built-in kernel", generated1d),
    "generated2d": Definition("Built-in lengths to 1024 (1D, despite the name)", generated2d),
    "generated3d": Definition("Built-in lengths to 512 (1D, despite the name)", generated3d),
    "prime": Definition("Primes from 11 to 1000", prime),
    "mixed1d": Definition("1D lengths with mixed factors", mixed1d),
    "prime_limited": Definition("Three primes, for a quick check", prime_limited),
    "small_prime_extended": Definition("Primes from 32 to 8192", small_prime_extended),
    "large_prime_extended": Definition("Primes from 8192 to 65536", large_prime_extended),
    "prime_2D": Definition("Squares with a prime side from 32 to 256", prime_2d),
    "prime_3D": Definition("Cubes with a prime side from 32 to 256", prime_3d),
    "non_supported_lengths_1D": Definition(
        "Composites that need Bluestein's algorithm", non_supported_lengths_1d
    ),
    "mpi": Definition("3D sizes for several MPI ranks", mpi),
    "mgpu": Definition("Sizes for several GPUs", mgpu),
    "strongScaling": Definition("Strong scaling over several devices", strong_scaling),
    "weakScaling": Definition("Weak scaling over several devices", weak_scaling),
    "unbatched_1d": Definition("A union of 1D suites (batched, despite the name)", unbatched_1d),
    "batched_1d": Definition("Batch equal to length, contiguous and strided", batched_1d),
    "batched_1d_small_r2c": Definition("Small real 1D, in both directions", batched_1d_small_r2c),
    "batch_const_count": Definition("Length against batch at a fixed volume", batch_const_count),
    "benchmarks": Definition("Powers of 2 and 3, in 1D to 3D", benchmarks),
    "all": Definition("rocFFT's routine run: benchmarks and a few other suites", routine_run),
    "short_test": Definition("A smoke test: three tiny lengths and 2^32", short_test),
    "tuning_example": Definition("A demonstration of rocFFT's tuner", tuning_example),
    "tuning_2D_example": Definition("A 2D demonstration of rocFFT's tuner", tuning_2d_example),
    "real_2D_single_kernel": Definition("Real 2D that fits one kernel", real_2d_single_kernel),
    "tuning_suite": Definition("Most of qa, with work-group ranges to tune", tuning_suite),
    "partial_pass": Definition("3D sizes at batches from 1 to 10000", partial_pass),
    "large_1d_extended": Definition("Large 1D at batches from 1 to 10000", large_1d_extended),
}

# What each suite is meant to run on, where that is more than one device.
DISTRIBUTED: dict[str, str] = {
    "mpi": "several MPI ranks",
    "mgpu": "several GPUs",
    "strongScaling": "several GPUs or MPI ranks",
    "weakScaling": "several GPUs or MPI ranks",
}
