import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy.special import huber

from tilewright.core.families import k_steps
from tilewright.core.instances import Config
from tilewright.core.ops.base import BareProblem, Shape
from tilewright.learning.family_timings import split_by_family
from tilewright.learning.learner import net
from tilewright.learning.model import Model


def reloaded(model):
    return Model.from_json(json.loads(json.dumps(model.to_json())))


def test_the_model_picks_well_for_shapes_that_it_never_saw(device, toy_model):
    assert not toy_model.winners_only
    assert device.efficiency(lambda p: toy_model.rank([p])[0][0]) > 0.97


def test_predictions_are_microseconds(device, toy_model):
    problems = device.problems(30, seed=5)
    picks = toy_model.rank(problems)
    predicted = np.concatenate(toy_model.predict_lists(problems, picks))
    true = [device.time_us(p, config) for p, [config] in zip(problems, picks, strict=True)]
    assert np.median(np.abs(np.log(predicted / true))) < 0.1


def test_ranked_configs_are_legal_at_any_size(device, toy_model, any_sizes):
    problems = [BareProblem(Shape(*sizes), *toy_model.candidates) for sizes in any_sizes[::5]]
    for problem, configs in zip(problems, toy_model.rank(problems, 99, 4), strict=True):
        assert set(configs) <= set(device.configs)
        assert 1 <= max(c.split_k for c in configs) <= min(4, k_steps(problem.shape, configs[0]))


def test_nothing_asked_gives_nothing(device, toy_model):
    assert toy_model.rank([]) == toy_model.predict_lists([], []) == []
    [times] = toy_model.predict_lists(device.problems(1), [[]])
    assert not len(times)


def test_a_stored_model_predicts_the_same(device, toy_model):
    question = device.problems(20, seed=5), device.configs
    stored = reloaded(toy_model)
    assert np.array_equal(stored.predict_table(*question), toy_model.predict_table(*question))


def test_an_explanation_states_m_and_n_as_the_user_does(device, toy_model):
    config = Config.of({"tile_m": 64, "tile_n": 16, "tile_k": 32, "split_k": 2})
    for layout in ("rcr", "rcc"):
        found = toy_model.explain(device.problem(16, 64, 640, layout), config)
        assert (found["tile_m_granularity"], found["tile_n_granularity"]) == (0.25, 1)
        assert found["k_steps_per_slice"] == 10


def test_opaque_ids_are_learned(device):
    ids = np.random.default_rng(0).permutation(10_000).tolist()
    id_of = {c: Config.of({"solution_id": ids.pop()}) for c in device.configs}
    config_of = {name: config for config, name in id_of.items()}
    rows = [(p, id_of[c], device.measure(p, c)) for p in device.problems(70) for c in id_of]
    policy = device.policy(rows)
    best_fixed = max(device.efficiency(lambda _, c=c: c) for c in id_of)
    assert best_fixed < 0.8
    assert device.efficiency(lambda p: config_of[policy.pick(p.shape)]) > 0.88


def test_with_winners_alone_the_model_gives_each_one_back(device, winners):
    model = reloaded(device.model(winners))
    assert model.winners_only
    assert model.rank([row[0] for row in winners]) == [[row[1]] for row in winners]


def test_winners_alone_are_all_learned_from_since_they_can_score_nothing(device, winners):
    rows = device.timings(winners).training
    rows = rows.with_columns(op=pl.lit("gemm"), family=pl.lit("tuned"), status=pl.lit("ok"))
    assert any(problem.is_audit for problem, _, _ in winners)
    [timings] = split_by_family(rows)
    assert (len(timings.training), len(timings.audit)) == (len(winners), 0)


def test_the_nets_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    inputs, kernels = rng.normal(0, 1, (32, 5)), rng.integers(3, size=32)
    start = net.Nets.untrained(1, inputs, inputs[:, 0], 3, rng)
    arrays = [*start.layers, start.powers, start.embeddings]
    *layers, powers, embeddings = arrays = [a + rng.normal(0, 0.1, a.shape) for a in arrays]
    trial = net.Nets(layers, embeddings, powers)  # in float64
    # Errors fall on both sides of the Huber loss's bend.
    targets = trial.predict(inputs, kernels) + rng.normal(0, net._HUBER_DELTA, 32)

    def loss():
        errors = (trial.predict(inputs, kernels) - targets).reshape(-1, net.ROWS_PER_PROBLEM)
        relative, absolute = (
            huber(net._HUBER_DELTA, values).sum()
            for values in (errors - errors.mean(axis=1, keepdims=True), errors)
        )
        weight = (net._MIN_WEIGHT + 1) / net.draw_weights(0.0)  # that of a problem's best config
        return weight * (net._RELATIVE_SHARE * relative + (1 - net._RELATIVE_SHARE) * absolute)

    batch = net.Minibatch(inputs[None], kernels[None], targets, np.zeros((1, 32)))
    for weights, gradient in zip(arrays, trial.gradients(batch), strict=True):
        for _ in range(5):
            step = rng.normal(0, 1e-7, weights.shape)
            weights += step
            above = loss()
            weights -= 2 * step
            below = loss()
            weights += step
            assert (above - below) / 2 == pytest.approx((gradient * step).sum(), rel=1e-4, abs=0)


def test_the_relu_nets_of_version_2_predict_as_they_did():
    hidden, output, embeddings = [[1, -1], [1, 1], [0, 0.5]], [[2], [3], [-1]], [[0], [10]]
    nets = net.Nets.from_json([[hidden, output, embeddings]])
    for each in (nets, net.Nets.from_json(nets.to_json())):
        predicted = each.predict(np.array([[1], [1]], np.float32), np.array([0, 1]))
        assert predicted[0].tolist() == pytest.approx([1, 2 * 11 + 3 * 9.5 - 1])


def test_picking_needs_only_the_standard_library_and_loading_a_model_needs_no_scipy():
    script = """
import sys
import tilewright.learning.baselines.xetla
from tilewright.exports import EXPORTERS
assert all(exporter.module for exporter in EXPORTERS.values() if exporter.is_exact)
assert not {"numpy", "polars", "scipy"} & sys.modules.keys()
import tilewright.learning.training
assert not {"scipy", "tilewright.learning.distill"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
