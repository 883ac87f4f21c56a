import json

import numpy as np
import polars as pl
import pytest

from tilewright.core.families import k_steps
from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.learning.model import Model
from tilewright.learning.timings import BareProblem, split_by_family


def reloaded(model):
    return Model.from_json(json.loads(json.dumps(model.to_json())))


def test_the_model_picks_well_for_shapes_that_it_never_saw(made_up, made_up_model):
    assert not made_up_model.winners_only
    assert made_up.efficiency(lambda p: made_up_model.rank([p])[0][0]) > 0.97


def test_predictions_are_microseconds(made_up, made_up_model):
    problems = made_up.problems(30, seed=5)
    picks = made_up_model.rank(problems)
    predicted = np.concatenate(made_up_model.predict_lists(problems, picks))
    true = [made_up.time_us(p, config) for p, [config] in zip(problems, picks, strict=True)]
    assert np.median(np.abs(np.log(predicted / true))) < 0.1


def test_ranked_configs_are_legal_at_any_size(made_up, made_up_model, any_sizes):
    problems = [BareProblem(Shape(*sizes), *made_up_model.menus) for sizes in any_sizes[::5]]
    for problem, configs in zip(problems, made_up_model.rank(problems, 99, 4), strict=True):
        assert set(configs) <= set(made_up.configs)
        assert 1 <= max(c.split_k for c in configs) <= min(4, k_steps(problem.shape, configs[0]))


def test_nothing_asked_gives_nothing(made_up, made_up_model):
    assert made_up_model.rank([]) == made_up_model.predict_lists([], []) == []
    [times] = made_up_model.predict_lists(made_up.problems(1), [[]])
    assert not len(times)


def test_a_stored_model_predicts_the_same(made_up, made_up_model):
    question = made_up.problems(20, seed=5), made_up.configs
    stored = reloaded(made_up_model)
    assert np.array_equal(stored.predict_table(*question), made_up_model.predict_table(*question))


def test_an_explanation_states_m_and_n_as_the_user_does(made_up, made_up_model):
    config = Config.of({"tile_m": 64, "tile_n": 16, "tile_k": 32, "split_k": 2})
    for layout in ("rcr", "rcc"):
        found = made_up_model.explain(made_up.problem(16, 64, 640, layout), config)
        assert (found["tile_m_granularity"], found["tile_n_granularity"]) == (0.25, 1)
        assert found["k_steps_per_slice"] == 10


def test_opaque_ids_are_learned(made_up):
    ids = np.random.default_rng(0).permutation(10_000).tolist()
    named = {c: Config.of({"solution_id": ids.pop()}) for c in made_up.configs}
    meant = {name: config for config, name in named.items()}
    rows = [(p, named[c], made_up.time_us(p, c)) for p in made_up.problems(70) for c in named]
    policy = made_up.policy(rows)
    best_fixed = max(made_up.efficiency(lambda _, c=c: c) for c in named)
    assert best_fixed < 0.8
    assert made_up.efficiency(lambda p: meant[policy.pick(p.shape)]) > 0.88


@pytest.fixture
def winners(made_up):
    return [min(made_up.sweep([p]), key=lambda row: row[2]) for p in made_up.problems(150)]


def test_with_winners_alone_the_model_gives_each_one_back(made_up, winners):
    model = reloaded(made_up.model(winners))
    assert model.winners_only
    assert model.rank([row[0] for row in winners]) == [[row[1]] for row in winners]


def test_winners_alone_are_all_learned_from_since_they_can_score_nothing(made_up, winners):
    rows = made_up.timings(winners).training
    rows = rows.with_columns(op=pl.lit("gemm"), family=pl.lit("tuned"), status=pl.lit("ok"))
    assert any(problem.shape.is_audit for problem, _, _ in winners)
    [timings] = split_by_family(rows)
    assert (len(timings.training), len(timings.audit)) == (len(winners), 0)
