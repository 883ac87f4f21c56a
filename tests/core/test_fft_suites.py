import csv
import gzip
import itertools
from pathlib import Path

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.fft import Fft
from tilewright.suites.fft import (
    COLUMNS,
    FFT_SUITES,
    count_fft_problems,
    fft_rows,
    fft_suite,
    fft_table,
    one_device_note,
)

REFERENCE = Path(__file__).resolve().parents[3] / "shared" / "fft" / "problems.csv.gz"

pytestmark = pytest.mark.xdist_group("fft_suites")

# The rows and the distinct problems of each suite, in rocFFT's order.
COUNTS = {
    "md": (736, 736),
    "qa": (132, 126),
    "misc2d": (64, 64),
    "misc3d": (32, 32),
    "real_fusion_lds_1d": (56, 56),
    "real_fusion_lds_2d": (24, 24),
    "simpleL1D": (56, 56),
    "large1d": (88, 88),
    "generated1d": (2576, 2576),
    "generated2d": (1776, 1776),
    "generated3d": (1472, 1472),
    "prime": (2624, 2624),
    "mixed1d": (3312, 3312),
    "prime_limited": (48, 48),
    "small_prime_extended": (16272, 16272),
    "large_prime_extended": (88224, 88224),
    "prime_2D": (688, 688),
    "prime_3D": (688, 688),
    "non_supported_lengths_1D": (21104, 21104),
    "mpi": (20, 20),
    "mgpu": (24, 24),
    "strongScaling": (10, 10),
    "weakScaling": (10, 10),
    "unbatched_1d": (3152, 3152),
    "batched_1d": (576, 300),
    "batched_1d_small_r2c": (144, 144),
    "batch_const_count": (1632, 1632),
    "benchmarks": (992, 992),
    "all": (2088, 2040),
    "short_test": (32, 32),
    "tuning_example": (33, 33),
    "tuning_2D_example": (3, 3),
    "real_2D_single_kernel": (12, 12),
    "tuning_suite": (116, 116),
    "partial_pass": (8320, 8320),
    "large_1d_extended": (2320, 2320),
}


@pytest.fixture(scope="module")
def rows():
    return {name: list(fft_rows(name)) for name in FFT_SUITES}


def test_each_suite_has_rocfft_s_counts(rows):
    counts = {
        name: (len(suite_rows), count_fft_problems(name)) for name, suite_rows in rows.items()
    }
    assert list(counts.items()) == list(COUNTS.items())


def test_counting_rows_agrees_with_building_their_problems():
    for name in ("qa", "batched_1d", "all"):  # the suites that repeat problems
        assert count_fft_problems(name) == len(fft_suite(name).weights)


def test_a_row_s_problem_has_the_row_s_sizes_and_strides(rows):
    for row in rows["batched_1d"] + rows["md"]:
        fft = row.problem
        assert (fft.dtype, fft.inverse, fft.in_place, fft.real) == row.kind
        assert (fft.lengths, fft.batch) == (row.lengths, row.batch)
        if row.strides:
            assert (*fft.istride, *fft.ostride, fft.idist, fft.odist) == (*row.strides, 1, 1)


def test_the_suites_overlap_as_rocfft_s_do(rows):
    every = list(itertools.chain.from_iterable(rows.values()))
    assert len({(row.kind, row.lengths, row.batch, row.strides) for row in every}) == 149_888
    assert len({row.tag for row in every}) == 520


@pytest.mark.skipif(not REFERENCE.exists(), reason="rocFFT's own list of problems is absent")
def test_every_row_equals_rocffts(rows):
    generated = (
        list(row.columns(name).values()) for name, suite_rows in rows.items() for row in suite_rows
    )
    with gzip.open(REFERENCE, "rt", newline="") as file:
        reference = csv.reader(file)
        assert tuple(next(reference)) == COLUMNS
        for found, expected in zip(generated, reference, strict=True):
            assert found == expected


def test_tokens_round_trip(rows):
    for suite_rows in rows.values():
        for row in suite_rows[:: len(suite_rows) // 50 + 1]:
            assert Fft.from_token(row.problem.token) == row.problem


def test_only_the_strided_real_rows_of_batched_1d_are_invalid(rows):
    for row in rows["batched_1d"]:
        assert not row.problem.inverse
        assert bool(row.problem.why_invalid()) == bool(row.strides and row.problem.real)


def test_a_suite_weighs_a_repeated_problem_once():
    suite = fft_suite("qa")
    assert suite.name == "fft/qa"
    assert list(suite.weights.values()) == [1.0] * 126


def test_a_table_is_spelled_as_rocfft_spells_it():
    row = fft_table("FFT/tuning_2d_example")[0]
    assert tuple(row) == COLUMNS
    assert ",".join(row.values()) == (
        "tuning_2D_example,2D_SINGLE_2D_single_forward_complex_out-of-place,"
        "81x32,10000,single,-1,false,false,,,,,64,1024,false,"
    )


def test_an_unknown_suite_gets_a_suggestion():
    with pytest.raises(TilewrightError, match="Did you mean fft/prime"):
        fft_suite("fft/primes")


def test_suites_for_several_devices_are_labelled():
    labelled = {name for name in FFT_SUITES if one_device_note(f"fft/{name}")}
    assert labelled == {"mpi", "mgpu", "strongScaling", "weakScaling"}
    assert one_device_note("llm_decode") is None


def test_counts_of_devices_and_ranks():
    assert {(row.devices, row.ranks) for row in fft_rows("mgpu")} == {(1, 1)}
    assert {(row.devices, row.ranks) for row in fft_rows("mpi", 2, 4)} == {(2, 4)}
    with pytest.raises(TilewrightError, match="runs on one device"):
        fft_rows("md", devices=2)
    with pytest.raises(TilewrightError, match="1 or more"):
        fft_rows("mpi", ranks=0)
