"""Models of named sizes: the formulas that they find, their priors, and the configs they avoid."""

import json
import math

import numpy as np
import pytest

from tests.support import noise
from tilewright.core.instances import Config
from tilewright.core.ops.named import NamedProblem
from tilewright.core.status import Status
from tilewright.learning.learner.formulas import Tiling
from tilewright.learning.model import QUICK_EFFORT, Model, fit_model
from tilewright.learning.timings import Timing, TimingTable

CUS = 32
CONFIGS = [
    Config.of({"BLOCK": block, "SPLITS": splits, "num_warps": warps})
    for block in (32, 64, 128)
    for splits in (1, 2, 4, 8, 16)
    for warps in (2, 4)
]


def problems(count, seed):
    sizes = 2 ** np.random.default_rng(seed).uniform((0, 0, 5), (4, 4, 13), (count, 3))
    names = ("batch", "heads", "seq")
    return [
        NamedProblem.of("decode", dict(zip(names, row, strict=True)), {})
        for row in sizes.astype(int).tolist()
    ]


def programs(problem, config):
    return problem.dims["batch"] * problem.dims["heads"] * config.axes["SPLITS"]


def time_us(problem, config, best_warps=4):
    block, splits, warps = (config.axes[name] for name in ("BLOCK", "SPLITS", "num_warps"))
    steps = math.ceil(problem.dims["seq"] / block / splits)
    waves = math.ceil(programs(problem, config) / CUS)
    work_us = waves * (0.3 + steps * (0.1 + block / 200)) * (1 if warps == best_warps else 1.3)
    return (2 + work_us) * noise(problem.key, config.key, size=0.01)


def sample(count, per_problem, seed=0, **kernel):
    rng = np.random.default_rng(seed)
    return [
        Timing(problem, CONFIGS[index], time_us(problem, CONFIGS[index], **kernel))
        for problem in problems(count, seed)
        for index in rng.permutation(len(CONFIGS))[:per_problem]
    ]


def fit(timings, effort=QUICK_EFFORT, prior=None):
    return fit_model(TimingTable.of(timings), CUS, effort=effort, prior=prior)


def efficiency(model, **kernel):
    """Return the geomean on unseen sizes, when any config may be picked."""
    unseen = problems(60, 99)
    times = np.array([[time_us(p, config, **kernel) for config in CONFIGS] for p in unseen])
    picked = times[np.arange(len(unseen)), model.predict_table(unseen, CONFIGS).argmin(axis=1)]
    return np.exp(np.log(times.min(axis=1) / picked).mean())


@pytest.fixture(scope="module")
def model():
    return fit(sample(80, 10), effort=0.2)


def test_the_grid_and_the_loop_are_found_from_timings_alone(model):
    [variant] = model.candidates
    assert str(model.grid(variant)) == "batch x heads x SPLITS"
    assert [*map(str, model.loops(variant))] == ["ceil(seq / BLOCK / SPLITS)"]
    assert efficiency(model) > 0.97


def test_what_a_family_reports_is_matched_from_a_few_rows():
    model = fit(
        row._replace(programs=programs(row.problem, row.config), flops=512 * row.problem.sizes[2])
        for row in sample(8, 3)
    )
    found = model.explain(
        NamedProblem.of("decode", {"batch": 3, "heads": 5, "seq": 10}, {}), CONFIGS[2]
    )
    assert found["programs: batch x heads x SPLITS"] == 30
    assert found["flops: 512 x seq"] == 5120


def test_the_fixed_grid_of_a_persistent_kernel_is_not_taken_for_its_work():
    model = fit(row._replace(programs=CUS) for row in sample(60, 8))
    assert str(model.grid(*model.candidates)) == "batch x heads x SPLITS"


@pytest.mark.parametrize("tokens", [2, 100, 1000, 1100, 20_000])
def test_the_tiles_of_random_groups_are_counted_as_expected(tokens):
    groups = np.random.default_rng(0).multinomial(tokens, [1 / 64] * 64, 200)
    sizes = {"tokens": np.array([tokens]), "experts": np.array([64])}
    count, _ = Tiling(("tokens",), "M", "experts").count_and_fill(sizes, {"M": np.array([16])})
    assert count.item() == pytest.approx(np.ceil(groups / 16).sum(axis=1).mean(), rel=0.03)


def test_a_stored_model_predicts_the_same(model):
    stored, unseen = Model.from_json(json.loads(json.dumps(model.to_json()))), problems(5, 99)
    assert np.array_equal(
        stored.predict_table(unseen, CONFIGS), model.predict_table(unseen, CONFIGS)
    )


def test_a_prior_teaches_what_few_timings_cannot_and_yields_where_they_differ(model):
    few = sample(10, 4, seed=2, best_warps=2)
    models = [fit(few, 0.1, prior) for prior in (model, None)]
    assert [each.prior_rows for each in models] == [model.rows, 0]
    warm, cold = (efficiency(each, best_warps=2) for each in models)
    assert warm > 0.98
    assert max(cold, efficiency(model, best_warps=2)) < 0.96


def test_a_prior_of_other_sizes_is_ignored(model):
    rows = [
        Timing(NamedProblem.of("decode", {"n": 9}, {}), c, 1.0 + i) for i, c in enumerate(CONFIGS)
    ]
    assert fit(rows, prior=model).to_json() == fit(rows).to_json()


@pytest.mark.parametrize("status", [Status.WRONG, Status.UNSUPPORTED, Status.CRASHED])
def test_a_config_that_failed_is_picked_only_for_sizes_like_those_where_it_ran(status):
    def fails(problem, config):
        return config.axes["BLOCK"] == 128 and problem.dims["seq"] > 1000

    model = fit(
        row._replace(time_us=None, status=status) if fails(row.problem, row.config) else row
        for row in sample(60, 10)
    )
    unseen = problems(60, 99)
    offered = [(p, c) for p, row in zip(unseen, model.rank(unseen, 30), strict=True) for c in row]
    assert not any(fails(*pair) for pair in offered)
    assert any(config.axes["BLOCK"] == 128 for _, config in offered)
