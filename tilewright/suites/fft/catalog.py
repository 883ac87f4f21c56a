"""rocFFT's name for each suite, with its purpose and its rule."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tilewright.suites.fft import batches, distributed, plain, tuning
from tilewright.suites.fft.rows import Row


class Entry(NamedTuple):
    description: str
    rows: Callable[[], Iterator[Row]]


FFT_SUITES: dict[str, Entry] = {
    "md": Entry("3D grids from molecular dynamics", plain.md),
    "qa": Entry("rocFFT's acceptance sizes", tuning.qa),
    "misc2d": Entry("Assorted 2D sizes", plain.misc2d),
    "misc3d": Entry("Assorted 3D sizes", plain.misc3d),
    "real_fusion_lds_1d": Entry("Real 1D at the shared-memory limit", plain.real_fusion_lds_1d),
    "real_fusion_lds_2d": Entry("Real 2D at the shared-memory limit", plain.real_fusion_lds_2d),
    "simpleL1D": Entry("Basic large complex 1D lengths", plain.simple_large_1d),
    "large1d": Entry("Large complex 1D lengths", plain.large1d),
    "generated1d": Entry("Every length with a built-in kernel", plain.generated1d),
    "generated2d": Entry("Built-in lengths to 1024 (1D, despite the name)", plain.generated2d),
    "generated3d": Entry("Built-in lengths to 512 (1D, despite the name)", plain.generated3d),
    "prime": Entry("Primes from 11 to 1000", plain.prime),
    "mixed1d": Entry("1D lengths with mixed factors", plain.mixed1d),
    "prime_limited": Entry("Three primes, for a quick check", plain.prime_limited),
    "small_prime_extended": Entry("Primes from 32 to 8192", plain.small_prime_extended),
    "large_prime_extended": Entry("Primes from 8192 to 65536", plain.large_prime_extended),
    "prime_2D": Entry("Squares with a prime side from 32 to 256", plain.prime_2d),
    "prime_3D": Entry("Cubes with a prime side from 32 to 256", plain.prime_3d),
    "non_supported_lengths_1D": Entry(
        "Composites that need Bluestein's algorithm", plain.non_supported_lengths_1d
    ),
    "mpi": Entry("3D sizes for several MPI ranks", distributed.mpi),
    "mgpu": Entry("Sizes for several GPUs", distributed.mgpu),
    "strongScaling": Entry("Strong scaling over several devices", distributed.strong_scaling),
    "weakScaling": Entry("Weak scaling over several devices", distributed.weak_scaling),
    "unbatched_1d": Entry("A union of 1D suites (batched, despite the name)", plain.unbatched_1d),
    "batched_1d": Entry("Batch equal to length, contiguous and strided", batches.batched_1d),
    "batched_1d_small_r2c": Entry("Small real 1D, in both directions", plain.batched_1d_small_r2c),
    "batch_const_count": Entry("Length against batch at a fixed volume", batches.batch_const_count),
    "benchmarks": Entry("Powers of 2 and 3, in 1D to 3D", plain.benchmarks),
    "all": Entry("rocFFT's routine run: benchmarks and a few other suites", plain.routine),
    "short_test": Entry("A smoke test: three tiny lengths and 2^32", plain.short_test),
    "tuning_example": Entry("A demonstration of rocFFT's tuner", tuning.tuning_example),
    "tuning_2D_example": Entry("A 2D demonstration of rocFFT's tuner", tuning.tuning_2d_example),
    "real_2D_single_kernel": Entry("Real 2D that fits one kernel", plain.real_2d_single_kernel),
    "tuning_suite": Entry("Most of qa, with work-group ranges to tune", tuning.tuning_suite),
    "partial_pass": Entry("3D sizes at batches from 1 to 10000", batches.partial_pass),
    "large_1d_extended": Entry("Large 1D at batches from 1 to 10000", batches.large_1d_extended),
}

# What each suite is meant to be spread over, where that is more than one device.
DISTRIBUTED: dict[str, str] = {
    "mpi": "several MPI ranks",
    "mgpu": "several GPUs",
    "strongScaling": "several GPUs or MPI ranks",
    "weakScaling": "several GPUs or MPI ranks",
}
