import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.learning.candidates import (
    CandidateKernel,
    build_candidate_sets,
    cap_splits,
    legal_candidates,
    legal_mask,
    workgroup_limit,
)

SMALL, LARGE = (Config.of({"tile_m": side, "tile_n": side, "tile_k": 32}) for side in (16, 64))


def splits(device, configs, failures=(), family="toy"):
    problems = device.problems(10)
    rows = [(problem, config, 1 + config.split_k) for problem in problems for config in configs]
    failed = [(problems[0], kernel.with_split(1), status) for kernel, status in failures]
    candidate_sets = build_candidate_sets(device.timings(rows, failed, family).table())
    return {
        kernel.config: kernel.splits
        for candidates in candidate_sets.values()
        for kernel in candidates
    }


def test_an_imported_kernel_has_only_the_splits_that_it_ran(device):
    configs = [SMALL.with_split(1), SMALL.with_split(4), LARGE.with_split(2)]
    assert splits(device, configs) == {SMALL: (1, 4), LARGE: (2,)}


def test_built_in_kernels_take_any_split_that_was_sampled(device):
    configs = [SMALL.with_split(1), SMALL.with_split(4), LARGE.with_split(2)]
    assert splits(device, configs, family="cpu_splitk") == {SMALL: (1, 2, 4), LARGE: (1, 2, 4)}


def test_a_split_that_was_seldom_tried_is_left_out(device):
    problems = device.problems(10)
    rows = [(p, SMALL.with_split(split), 1 + split) for p in problems for split in (1, 8)]
    [[kernel]] = build_candidate_sets(
        device.timings([*rows, (problems[0], SMALL.with_split(5), 1.0)]).table()
    ).values()
    assert kernel.splits == (1, 8)


@pytest.mark.parametrize(
    ("failures", "left"),
    [
        ([(SMALL, "wrong")], {LARGE}),
        ([(SMALL, "crashed")], {LARGE}),
        ([(SMALL, "wrong"), (LARGE, "crashed")], {LARGE}),
        ([(SMALL, "wrong"), (LARGE, "wrong")], set()),
    ],
)
def test_a_kernel_that_failed_is_no_candidate(device, failures, left):
    assert splits(device, [SMALL.with_split(1), LARGE.with_split(1)], failures).keys() == left


def test_a_split_needs_a_k_step_for_each_slice_and_room_on_the_device():
    shapes = [Shape(16, 16, 96), Shape(16, 16, 97), Shape(16, 16, 97, 26), Shape(*[2**63 - 1] * 4)]
    found = legal_mask(shapes, [SMALL.with_split(1), SMALL.with_split(4)], max_workgroups=100)
    assert found.tolist() == [[True, False], [True, True], [True, False], [True, False]]


def test_a_winner_shows_that_more_workgroups_can_pay():
    assert workgroup_limit([(Shape(160, 160, 999), SMALL.with_split(1))], cu_count=4) == 32
    assert workgroup_limit([(Shape(160, 160, 999), SMALL.with_split(2))], cu_count=4) == 200


def test_with_nothing_legal_the_candidate_has_no_split():
    assert legal_candidates((CandidateKernel(SMALL, 1, (4,)),), Shape(1, 1, 1), 4) == [
        SMALL.with_split(1)
    ]


def test_a_cap_drops_kernels_that_need_more_slices():
    candidates = (CandidateKernel(SMALL, 1, (2, 4)), CandidateKernel(LARGE, 1, (4,)))
    assert cap_splits(candidates, 3) == (CandidateKernel(SMALL, 1, (2,)),)
    with pytest.raises(TilewrightError, match="Raise --max-split-k to 2"):
        cap_splits(candidates, 1)
