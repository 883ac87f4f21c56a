import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilewright.core.errors import TilewrightError
from tilewright.sampling.budget import allocate, parse_tier, split_by_weight


def test_cks_weights_give_cks_shares():
    weights = {"a": 0.35, "b": 0.30, "c": 0.20, "d": 0.15}
    assert list(split_by_weight(8000, weights).values()) == [2800, 2400, 1600, 1200]


def test_leftovers_go_to_the_heaviest():
    assert split_by_weight(5, {"a": 1, "b": 2, "c": 1}) == {"a": 1, "b": 3, "c": 1}


def test_a_share_above_its_limit_goes_to_the_others():
    limits = {"a": 10, "b": 999, "c": 999}
    assert allocate(100, {"a": 2, "b": 2, "c": 1}, limits) == {"a": 10, "b": 60, "c": 30}


@given(st.integers(0, 500), st.lists(st.tuples(st.floats(0, 9), st.integers(0, 200)), max_size=6))
def test_the_whole_budget_is_spent_if_the_limits_allow(total, entries):
    weights, limits = ({key: entry[i] for key, entry in enumerate(entries)} for i in (0, 1))
    counts = allocate(total, weights, limits)
    assert all(0 <= counts[key] <= limits[key] * (weights[key] > 0) for key in counts)
    assert sum(counts.values()) == min(total, sum(limits[key] for key in limits if weights[key]))


@pytest.mark.parametrize(("text", "budget"), [("Daily", 8000), ("weekly", None), ("1,500", 1500)])
def test_tiers(text, budget):
    assert parse_tier(text).budget == budget


@pytest.mark.parametrize("text", ["0", "-5", "1.5", "hourly", ""])
def test_bad_tiers(text):
    with pytest.raises(TilewrightError, match="not a tier"):
        parse_tier(text)
