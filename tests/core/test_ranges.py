import statistics

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.suites.ranges import draw_problems


def sizes_of(spec, count=300):
    return [p.dims["a"] for p in draw_problems("op", {"a": spec, "b": (1, 2**40)}, count=count)]


def test_a_range_is_log_uniform_with_round_and_odd_sizes():
    sizes = sizes_of((100, 1_000_000))
    assert 100 <= min(sizes) < 200 < 500_000 < max(sizes) <= 1_000_000
    assert 5_000 < statistics.median(sizes) < 20_000
    powers, odd = sum(size.bit_count() == 1 for size in sizes), sum(size % 2 for size in sizes)
    assert 50 < powers < 110
    assert 20 < odd < 60
    assert sizes_of((100, 1_000_000), 20) == sizes[:20]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (7, {7}),
        ([64, 128], {64, 128}),
        ((3, 6), {3, 4, 5, 6}),
        (range(10, 40, 7), {10, 17, 24, 31, 38}),
        ({"min": 30, "max": 100, "multiple_of": 24}, {48, 72, 96}),
    ],
)
def test_every_level_is_drawn_and_no_other(spec, expected):
    assert set(sizes_of(spec)) == expected


def test_a_small_space_or_a_table_is_taken_whole_with_each_tag():
    tags = {"dtype": ["float16", "bf16"], "causal": True}
    drawn = draw_problems("op", {"a": [1, 2], "b": 3}, tags)
    assert drawn == draw_problems("op", [{"a": 1, "b": 3}, {"b": 3, "a": 2}], tags)
    assert len(drawn) == 4
    assert "op:causal=true:dtype=fp16:a=2:b=3" in [problem.key for problem in drawn]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (0, "must be from 1"), (1.5, "not a whole number"), ("64", "not a whole number"),
        ([], "empty"), (range(0), "empty"), ((9, 3), "no size from 9 to 3"),
        ({"min": 1}, "min = 1, max"), ({"min": 1, "max": 7, "multiple_of": 8}, "multiple of 8"),
    ],
)  # fmt: skip
def test_a_mistaken_size_is_named(spec, cause):
    with pytest.raises(TilewrightError, match=f"a .*{cause}"):
        sizes_of(spec)
