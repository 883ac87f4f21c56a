import json
from dataclasses import replace

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.policy.policy import MAX_WINNERS, PolicyCaps, VariantPolicy

SHAPE = Shape(100, 200, 3000)
UNKNOWN_CONFIG = Config.of({"tile_m": 8, "tile_n": 8, "tile_k": 32, "split_k": 5})


def test_a_ranking_starts_with_the_pick_and_goes_on_past_the_leaf(toy_policy):
    ranking, contenders = toy_policy.rank(SHAPE), toy_policy.contenders(SHAPE)
    assert ranking[0] == contenders[0] == toy_policy.pick(SHAPE)
    assert len(set(ranking)) == len(ranking) > 6 >= len(contenders)
    assert set(contenders) < set(ranking) <= set(toy_policy.configs)
    assert toy_policy.rank(SHAPE, 3) == ranking[:3]


def test_a_pick_among_allowed_configs_takes_the_best_ranked_or_the_most_alike(toy_policy):
    ranking = toy_policy.rank(SHAPE)
    assert toy_policy.pick_among(SHAPE, ranking[::-1]) == ranking[0]
    assert toy_policy.pick_among(SHAPE, [UNKNOWN_CONFIG, ranking[5], ranking[2]]) == ranking[2]
    alike = Config.of({**ranking[0].axes, "tile_k": 16})
    assert toy_policy.rank_among(SHAPE, [UNKNOWN_CONFIG, alike, ranking[4]], 2) == [
        ranking[4],
        alike,
    ]


def test_a_policy_covers_the_sizes_that_it_was_trained_on(toy_model, toy_policy):
    shapes = [problem.shape for problem in toy_model.problems]
    assert all(map(toy_policy.covers, shapes))
    tallest = max(shapes)
    assert not toy_policy.covers(tallest._replace(m=tallest.m + 1))
    assert not toy_policy.covers(tallest._replace(batch=2))
    assert not toy_policy.is_far_outside(tallest._replace(m=4 * tallest.m))
    assert toy_policy.is_far_outside(tallest._replace(batch=5))


def test_a_winner_is_picked_for_its_own_shape_only(toy_policy):
    policy = toy_policy.with_winners({SHAPE: UNKNOWN_CONFIG})
    assert policy.winners == {SHAPE: UNKNOWN_CONFIG}
    assert policy.rank(SHAPE) == [UNKNOWN_CONFIG, *toy_policy.rank(SHAPE)]
    assert UNKNOWN_CONFIG.kernel in policy.kernels
    for other in (SHAPE._replace(m=101), SHAPE._replace(batch=2)):
        assert policy.pick(other) == toy_policy.pick(other)


def test_new_winners_replace_the_old_and_their_kernels(toy_policy):
    assert toy_policy.with_winners({SHAPE: UNKNOWN_CONFIG}).with_winners({}) == toy_policy


def test_when_the_table_is_full_later_winners_stay(toy_policy):
    shapes = [SHAPE._replace(m=m) for m in range(1, 300)]
    policy = toy_policy.with_winners(dict.fromkeys(shapes, UNKNOWN_CONFIG))
    assert list(policy.winners) == shapes[-MAX_WINNERS:]


def test_a_winner_must_be_legal_and_within_the_caps(toy_policy):
    def capped(caps):
        return replace(toy_policy, tables={**toy_policy.tables, "limits": vars(caps)})

    assert not toy_policy.with_winners({SHAPE._replace(k=128): UNKNOWN_CONFIG}).winners
    assert not capped(PolicyCaps(4, None)).with_winners({SHAPE: UNKNOWN_CONFIG}).winners
    full = capped(PolicyCaps(None, len(toy_policy.kernels)))
    assert not full.with_winners({SHAPE: UNKNOWN_CONFIG}).winners
    assert full.with_winners({SHAPE: full.kernels[0].with_split(5)}).winners


def test_a_policy_survives_json(toy_policy):
    policy = toy_policy.with_winners({SHAPE: UNKNOWN_CONFIG})
    assert VariantPolicy.from_json(json.loads(json.dumps(policy.to_json()))) == policy


@pytest.mark.parametrize(
    "damage",
    [
        {"branches": [[0, 8, 0, -1]]},  # a loop
        {"branches": [[99, 8, -1, -1]]},
        {"leaves": [[[999, 1, 0, 0, 0, 0]]]},
        {"leaves": []},
        {"cu_count": 0},
        {"winners": [[1, 2, 3]]},
        {"choices": [[0, "1"]]},
        {"kernels": None},
    ],
)
def test_damaged_tables_are_refused_when_they_are_read(toy_policy, damage):
    with pytest.raises(TilewrightError, match="damaged"):
        VariantPolicy.from_json(toy_policy.to_json() | damage)


def test_the_policy_of_one_config_always_picks_it(toy_policy):
    policy = VariantPolicy.of_config(toy_policy.variant, UNKNOWN_CONFIG, toy_policy.ranges)
    assert VariantPolicy.from_json(policy.to_json()).rank(SHAPE) == [UNKNOWN_CONFIG]
