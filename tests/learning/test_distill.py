from functools import partial

import pytest

from tilewright.core.families import k_steps, tile_count
from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.core.targets import Target
from tilewright.learning.training import train_model
from tilewright.policy.policy import MAX_TABLE_BYTES, PolicyCaps, exported_bytes


def test_the_policy_picks_well_for_shapes_that_it_never_saw(device, toy_policy):
    assert device.efficiency(lambda p: toy_policy.pick(p.shape)) > 0.97


def test_far_outside_the_trained_range_it_still_beats_any_fixed_kernel(device, toy_policy):
    sizes = [(50_000, 50_000, 512), (8, 100_000, 4096), (32, 32, 1_000_000), (1, 1, 8)]
    problems = [device.problem(*each) for each in sizes]
    assert not any(toy_policy.covers(problem.shape) for problem in problems)

    def best_split(kernel, problem):
        configs = (config for config in device.legal(problem) if config.kernel == kernel)
        return min(configs, key=lambda config: device.time_us(problem, config))

    found = device.efficiency(lambda p: toy_policy.pick(p.shape), problems)
    for kernel in toy_policy.kernels:
        assert found > device.efficiency(partial(best_split, kernel), problems)


def test_picks_are_legal_at_any_size(device, toy_policy, any_sizes):
    for shape in map(Shape._make, any_sizes):
        pick = toy_policy.pick(shape)
        assert pick in device.configs
        assert pick.split_k <= k_steps(shape, pick)
        assert pick.split_k == 1 or pick.split_k * tile_count(shape, pick) <= 8 * device.cu_count


@pytest.mark.parametrize("caps", [PolicyCaps(1, None), PolicyCaps(None, 1), PolicyCaps(2, 2)])
def test_a_capped_policy_is_near_the_best_under_its_caps(device, toy_model, caps):
    policy = device.distill(toy_model, caps)
    assert len(policy.kernels) <= (caps.max_configs or 99)
    allowed = [c for c in device.configs if c.split_k <= (caps.max_split_k or 99)]
    assert all(policy.pick(p.shape) in allowed for p in device.problems(200, seed=3))

    def best(problem):
        configs = (c for c in device.legal(problem) if c in allowed and c.kernel in policy.kernels)
        return min(configs, key=lambda config: device.time_us(problem, config))

    assert device.efficiency(lambda p: policy.pick(p.shape)) > 0.97 * device.efficiency(best)


def test_the_same_data_gives_the_same_policy(device, tmp_path):
    timings = device.timings(device.sweep(device.problems(8)))
    target = Target("toy", "gfx942", device.cu_count)
    first, second = (train_model(timings, target, tmp_path / name) for name in "ab")
    assert (first.id, first.policies()) == (second.id, second.policies())

    picks = first.picks(device.problems(30), PolicyCaps(max_configs=1))
    assert len({c.kernel for method in ("policy", "model") for c in picks[method].values()}) == 1


def test_one_timing_is_enough(device):
    config = device.configs[0]
    policy = device.policy([(device.problem(64, 64, 64), config, 5.0)])
    assert policy.pick(Shape(9999, 1, 7)) == config


def test_a_kernel_gets_no_split_that_it_never_ran(device, any_sizes):
    rows = device.sweep(device.problems(20))
    rows = [(p, c, time) for p, c, time in rows if c.split_k == (1 if c.tile[0] > 32 else 4)]
    policy = device.policy(rows)
    assert {policy.pick(Shape(*sizes)) for sizes in any_sizes[::3]} <= {row[1] for row in rows}


def test_a_family_that_always_splits_stops_when_k_is_too_short(device):
    rows = [row for row in device.sweep(device.problems(8)) if row[1].split_k > 1]
    assert device.policy(rows).pick(Shape(64, 64, 32)).split_k == 1


def test_winners_alone_are_reproduced_and_interpolated(device, winners):
    policy = device.policy(winners)
    assert all(policy.pick(problem.shape) == config for problem, config, _ in winners)
    assert device.efficiency(lambda p: policy.pick(p.shape)) > 0.85


def test_many_long_names_do_not_make_a_policy_too_large(device):
    problems = device.problems(500)
    rows = [(p, Config.of({"name": f"{i % 250:0200}"}), 1.0) for i, p in enumerate(problems)]
    policy = device.policy(rows)
    policy = policy.with_winners({problem.shape: config for problem, config, _ in rows})
    assert exported_bytes(policy.tables) <= MAX_TABLE_BYTES
