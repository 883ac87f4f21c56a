import json
from dataclasses import asdict, replace

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.policy.policy import MAX_WINNERS, PolicyCaps, VariantPolicy

SHAPE = Shape(100, 200, 3000)
STRANGER = Config.of({"tile_m": 8, "tile_n": 8, "tile_k": 32, "split_k": 5})


def under(policy, limits):
    return replace(policy, numbers={**policy.numbers, "limits": asdict(limits)})


def test_candidates_are_ranked_by_their_scores(made_up_policy):
    scores = made_up_policy.scores(SHAPE)
    assert list(scores) == made_up_policy.rank(SHAPE)
    assert scores[made_up_policy.pick(SHAPE)] == 1
    assert list(scores.values()) == sorted(scores.values())


def test_a_policy_covers_the_sizes_that_it_was_trained_on(made_up_model, made_up_policy):
    shapes = [problem.shape for problem in made_up_model.problems]
    assert all(map(made_up_policy.covers, shapes))
    tallest = max(shapes)
    assert not made_up_policy.covers(tallest._replace(m=tallest.m + 1))
    assert not made_up_policy.covers(tallest._replace(batch=2))


def test_a_winner_is_picked_for_its_own_shape_only(made_up_policy):
    policy = made_up_policy.with_winners({SHAPE: STRANGER})
    assert policy.winners == {SHAPE: STRANGER}
    assert policy.rank(SHAPE) == [STRANGER, *made_up_policy.rank(SHAPE)]
    assert STRANGER.kernel in policy.kernels
    for other in (SHAPE._replace(m=101), SHAPE._replace(batch=2)):
        assert policy.pick(other) == made_up_policy.pick(other)


def test_new_winners_replace_the_old_and_their_kernels(made_up_policy):
    assert made_up_policy.with_winners({SHAPE: STRANGER}).with_winners({}) == made_up_policy


def test_when_the_table_is_full_later_winners_stay(made_up_policy):
    shapes = [SHAPE._replace(m=m) for m in range(1, 300)]
    policy = made_up_policy.with_winners(dict.fromkeys(shapes, STRANGER))
    assert list(policy.winners) == shapes[-MAX_WINNERS:]


def test_a_winner_must_be_legal_and_within_the_caps(made_up_policy):
    assert not made_up_policy.with_winners({SHAPE._replace(k=128): STRANGER}).winners
    assert not under(made_up_policy, PolicyCaps(4, None)).with_winners({SHAPE: STRANGER}).winners
    full = under(made_up_policy, PolicyCaps(None, len(made_up_policy.kernels)))
    assert not full.with_winners({SHAPE: STRANGER}).winners
    assert full.with_winners({SHAPE: full.kernels[0].with_split(5)}).winners


def test_a_policy_survives_json(made_up_policy):
    policy = made_up_policy.with_winners({SHAPE: STRANGER})
    assert VariantPolicy.from_json(json.loads(json.dumps(policy.to_json()))) == policy
