"""The suites that vary the batch, or the way it is laid out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from tilewright.core.ops.fft import Sizes
from tilewright.suites.fft import lengths
from tilewright.suites.fft.rows import Row
from tilewright.suites.fft.sweep import DOUBLE, EVERY_KIND, SINGLE, Kind, tag

_PLACEMENTS = (True, False)


def batched_1d() -> Iterator[Row]:
    for name, sizes in (("simpleL1D", lengths.SIMPLE_LARGE_1D), ("large1d", lengths.LARGE_1D)):
        for kind, length in product(EVERY_KIND, sizes):
            # rocFFT tags a row, and takes its strides, from one direction but always runs it
            # forward. The strides are the packed distances, which for real data are not the batch.
            tagged = kind.problem((length,), length)
            packed = kind._replace(inverse=False).problem((length,), length)
            strided = replace(
                packed, istride=(tagged.idist,), ostride=(tagged.odist,), idist=1, odist=1
            )
            yield Row(packed, tag(f"batched_1d_contiguous_{name}", 1, kind))
            yield Row(strided, tag(f"batched_1d_strided_{name}", 1, kind), states_layout=True)


def batch_const_count() -> Iterator[Row]:
    axes = product((False, True), (SINGLE, DOUBLE), range(25, 33), _PLACEMENTS)
    for inverse, dtype, total, in_place in axes:
        kind = Kind(dtype, inverse, in_place, real=False)
        # rocFFT tags the in-place rows out-of-place too.
        label = tag(f"footprint2exp{total}", 1, kind._replace(in_place=False))
        for exponent in range(4, total + 1):
            yield Row(kind.problem((2**exponent,), 2 ** (total - exponent)), label)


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
        yield Row(kind.problem(shape, batch), tag(group, len(shape), kind))
