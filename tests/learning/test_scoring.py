import pytest

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.core.ops.gemm import Gemm
from tilewright.learning.baselines.rules import ck_occupancy_rule
from tilewright.learning.candidates import CandidateKernel
from tilewright.learning.evaluation.scoring import compare_picks, score_picks, time_of_pick

PROBLEMS = [Gemm(m, 8, 8) for m in range(1, 9)]


def config(tile, split=1):
    return Config.of({"tile_m": tile, "split_k": split})


AUDIT = {problem: {config(tile): float(tile) for tile in range(10, 22)} for problem in PROBLEMS}


def always(tile):
    return dict.fromkeys(PROBLEMS, config(tile))


@pytest.mark.parametrize(
    ("shape", "tile", "occupancy", "cus", "split"),
    [
        (Shape(64, 576, 100352), 64, 2, 304, 67),
        (Shape(256, 2304, 25088), 128, 2, 304, 16),
        (Shape(4, 36, 6272, 32), 64, 1, 104, 3),
        (Shape(2048, 9216, 784), 128, 2, 304, 1),
        (Shape(64, 64, 49), 64, 4, 304, 2),
        (Shape(64, 64, 10**6), 64, 4, 304, 128),
    ],
)
def test_cks_rule_matches_its_worked_examples(shape, tile, occupancy, cus, split):
    kernel = CandidateKernel(
        Config.of({"tile_m": tile, "tile_n": tile, "tile_k": 32}), occupancy, (1, 2)
    )
    assert ck_occupancy_rule(kernel, shape, cus).split_k == split


def test_efficiency_is_the_best_time_over_the_picks():
    found = score_picks(always(20), AUDIT, {})
    assert (found.geomean, found.scored, found.unscored, found.median_candidates) == (0.5, 8, 0, 12)


def test_call_counts_weigh_the_score():
    picks = always(20) | {PROBLEMS[0]: config(10)}
    assert score_picks(picks, AUDIT, {PROBLEMS[0].key: 7}).geomean == pytest.approx(
        0.5**0.5, abs=1e-4
    )


def test_an_untimed_pick_or_a_narrow_audit_is_counted_and_not_scored():
    narrow = AUDIT | {PROBLEMS[0]: {config(10): 1.0}}
    found = score_picks(always(10) | {PROBLEMS[1]: config(99)}, narrow, {})
    assert (found.scored, found.unscored) == (6, 2)


def test_too_few_problems_give_no_figure():
    assert score_picks(always(10), dict(list(AUDIT.items())[:4]), {}).geomean is None


def test_an_untimed_split_takes_its_slower_close_neighbour():
    measured = {config(10, 4): 3.0, config(10, 6): 2.0, config(10, 32): 1.0}
    assert [time_of_pick(PROBLEMS[0], config(10, split), measured) for split in (5, 8, 2, 64)] == [
        3,
        None,
        None,
        None,
    ]


def test_a_steady_gain_is_better_and_a_lucky_one_is_not():
    steady = compare_picks(always(10), always(11), AUDIT, {})
    assert steady.is_better
    assert steady.time_saved == pytest.approx(1 / 11)
    assert not compare_picks(always(11), always(10), AUDIT, {}).is_better
    assert not compare_picks(
        always(10), always(10) | {PROBLEMS[0]: config(21)}, AUDIT, {}
    ).is_better
