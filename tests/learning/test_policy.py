import json
from dataclasses import asdict, replace

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.policy.policy import MAX_WINNERS, PolicyCaps, VariantPolicy

SHAPE = Shape(100, 200, 3000)
UNKNOWN_CONFIG = Config.of({"tile_m": 8, "tile_n": 8, "tile_k": 32, "split_k": 5})


def with_caps(policy, caps):
    return replace(policy, tables={**policy.tables, "limits": asdict(caps)})


def test_candidates_are_ranked_by_their_scores(toy_policy):
    scores = toy_policy.scores(SHAPE)
    assert list(scores) == toy_policy.rank(SHAPE)
    assert scores[toy_policy.pick(SHAPE)] == 1
    assert list(scores.values()) == sorted(scores.values())


def test_a_policy_covers_the_sizes_that_it_was_trained_on(toy_model, toy_policy):
    shapes = [problem.shape for problem in toy_model.problems]
    assert all(map(toy_policy.covers, shapes))
    tallest = max(shapes)
    assert not toy_policy.covers(tallest._replace(m=tallest.m + 1))
    assert not toy_policy.covers(tallest._replace(batch=2))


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
    assert not toy_policy.with_winners({SHAPE._replace(k=128): UNKNOWN_CONFIG}).winners
    assert (
        not with_caps(toy_policy, PolicyCaps(4, None)).with_winners({SHAPE: UNKNOWN_CONFIG}).winners
    )
    full = with_caps(toy_policy, PolicyCaps(None, len(toy_policy.kernels)))
    assert not full.with_winners({SHAPE: UNKNOWN_CONFIG}).winners
    assert full.with_winners({SHAPE: full.kernels[0].with_split(5)}).winners


def test_a_policy_survives_json(toy_policy):
    policy = toy_policy.with_winners({SHAPE: UNKNOWN_CONFIG})
    assert VariantPolicy.from_json(json.loads(json.dumps(policy.to_json()))) == policy
