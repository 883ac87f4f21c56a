import itertools
import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.stats import qmc

from tilewright.core.errors import TilewrightError
from tilewright.sampling.space_filling import spread, stages
from tilewright.sampling.space_filling.points import MAX_DISTANCE, ChosenRows, PointSet
from tilewright.sampling.space_filling.sobol import sobol_points
from tilewright.sampling.space_filling.table import sample_table

SCORER = Path(__file__).resolve().parents[3] / "shared" / "tools" / "sample_quality.py"


def grid(*levels):
    return np.array(list(itertools.product(*(np.linspace(0, 1, n) for n in levels))))


def table():
    values = itertools.product([16, 32, 64, 256], [0.5, 1.0, 2.0], "abcd", [False, True])
    return pl.DataFrame(list(values), ["tile", "ratio", "row", "^pad.*$"], orient="row")


@pytest.mark.parametrize(
    "points",
    [grid(4, 5), np.ones((20, 3)), np.empty((20, 0)), np.tile(grid(2, 2), (5, 1)), grid(20, 1)],
    ids=["grid", "constant", "no axes", "duplicates", "one axis"],
)
@pytest.mark.parametrize("budget", [0, 1, 2, 7, 19, 20, 99])
def test_the_budget_is_spent_on_different_rows(points, budget):
    chosen = spread(points, budget, seed=1)
    assert len(chosen) == len(set(chosen) & set(range(20))) == min(budget, 20)


def test_duplicates_wait_until_every_point_is_chosen():
    points = np.tile(grid(3, 4), (9, 1))
    for seed in range(5):
        assert len(np.unique(points[spread(points, 12, seed)], axis=0)) == 12


def test_the_seed_decides_the_sample():
    points = grid(5, 5, 5)
    assert spread(points, 9, 3).tolist() == spread(points, 9, 3).tolist()
    assert len({tuple(spread(points, 9, seed)) for seed in (-1, 0, 1, 2**70 + 2)}) == 4


def test_the_units_of_an_axis_play_no_part():
    points = grid(5, 5, 3)
    assert spread(points * [1024, 1, 4] + 8, 9, 0).tolist() == spread(points, 9, 0).tolist()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("axes", [7, 8, 14, 20, 38, 54])
def test_a_few_rows_with_many_axes_give_sobol_enough_bits(axes):
    assert len(spread(np.random.default_rng(0).random((3, axes)), 2, 0)) == 2


def test_points_must_be_finite():
    with pytest.raises(ValueError, match="finite"):
        spread(np.array([[0.0], [np.nan], [1.0]]), 2, 0)


@pytest.mark.parametrize("seed", range(5))
def test_a_budget_as_small_as_an_axis_gives_a_latin_hypercube(seed):
    points = grid(8, 8, 8)
    assert [len(set(axis)) for axis in points[spread(points, 8, seed)].T] == [8, 8, 8]


@pytest.mark.parametrize("seed", range(5))
def test_levels_that_exclude_each_other_are_all_covered(seed):
    rare = np.full((4, 4), 0.5) + np.eye(4) / 100
    points = np.vstack([grid(2, 2, 2, 2), rare])
    assert set(spread(points, 6, seed)) >= {16, 17, 18, 19}


def test_no_pair_is_closer_than_the_widest_hole():
    points = grid(5, 5, 5, 3, 3)
    chosen = points[spread(points, 80, 0)]
    assert pdist(chosen, "cityblock").min() >= cdist(points, chosen, "cityblock").min(1).max()


@pytest.mark.parametrize(
    "stage", ["add_sobol_rows", "cover_strata", "add_farthest_rows", "move_crowded_rows"]
)
def test_every_stage_changes_the_sample(stage, monkeypatch):
    real, changed = getattr(stages, stage), []

    def recording_stage(chosen, *arguments):
        before = set(chosen.rows)
        real(chosen, *arguments)
        changed.append(set(chosen.rows) != before)

    monkeypatch.setattr(stages, stage, recording_stage)
    spread(grid(16, 5, 5, 3), 40, 0)
    assert changed == [True]


@pytest.mark.parametrize("size", [60, 5000])
def test_gaps_stay_exact_as_rows_come_and_go(size):
    space = PointSet(np.random.default_rng(0).integers(0, 4, (size, 5)).astype(float))
    chosen = ChosenRows(space)
    for row in range(12):
        chosen.add(row)
    for row in range(0, 12, 2):
        chosen.remove(row)
    distances = cdist(space.coordinates.T, space.coordinates.T[chosen.rows], "cityblock")
    distances[chosen.rows, range(6)] = MAX_DISTANCE
    assert chosen.gaps.tolist() == distances.min(axis=1).tolist()


def test_a_table_is_covered_in_every_type_of_axis():
    chosen = sample_table(table(), 4, seed=0)
    assert chosen.schema == table().schema
    assert [axis.n_unique() for axis in chosen] == [4, 3, 4, 2]


def test_earlier_rows_are_avoided_until_the_space_is_used_up():
    rows = table()
    seen = rows.clear()
    for day, different in enumerate([40, 80, 96, 96]):
        chosen = sample_table(rows, 40, day, seen)
        seen = pl.concat([seen, chosen])
        assert len(chosen) == len(set(chosen.rows())) == 40
        assert len(set(seen.rows())) == different


def test_a_mask_excludes_like_a_frame():
    rows = table()
    mask = rows["tile"] < 64
    expected = sample_table(rows, 9, 0, rows.filter(mask))
    assert sample_table(rows, 9, 0, mask).equals(expected)
    assert sample_table(rows, 9, 0, mask.to_numpy()).equals(expected)


def test_exclusion_survives_a_change_of_types():
    rows = pl.DataFrame({"tile": [1, 2, 3], "pad": [True, False, True], "note": [None, "x", "y"]})
    seen = pl.DataFrame({"pad": ["True", "true"], "tile": [1.0, 3.0], "note": [None, "y"]})
    assert sample_table(rows, 1, 0, seen).rows() == [(2, False, "x")]


def test_repeated_rows_and_missing_values_are_ordinary():
    rows = pl.DataFrame({"a": [1.0, None, float("inf"), 1.0], "b": ["x", None, "y", "x"]})
    assert len(sample_table(rows, 9, 0)) == 3
    assert len(sample_table(rows, 2, 0)) == 2
    assert sample_table(rows, 0, 0).is_empty()
    assert sample_table(rows.clear(), 2, 0).is_empty()


@pytest.mark.parametrize(
    ("rows", "budget", "seen", "message"),
    [
        (table(), -1, None, "budget is -1"),
        (table(), 2, pl.DataFrame({"tile": [16]}), "have no ratio"),
        (pl.DataFrame({"a": [[1], [2]]}), 1, None, "Axis a holds lists"),
    ],
)
def test_mistakes_are_explained(rows, budget, seen, message):
    with pytest.raises(TilewrightError, match=message):
        sample_table(rows, budget, 0, seen)


@pytest.mark.skipif(not SCORER.exists(), reason="the reference spaces are not here")
def test_the_small_reference_space_is_filled_to_target():
    tool = runpy.run_path(str(SCORER))
    space = tool["reference_space"]("small")
    score = tool["score"](space, sample_table(pl.DataFrame(space), 2500, 0).to_dicts())
    assert score["cover_max"] <= 0.75
    assert score["min_pair_distance"] >= 0.5
    assert score["level_coverage"] == 1


@pytest.mark.parametrize(("axes", "bits"), [(1, 4), (7, 6), (12, 22), (101, 12)])
def test_the_sobol_points_are_scipy_s(axes, bits):
    expected = qmc.Sobol(axes, bits=bits, rng=np.random.default_rng(3)).random_base2(min(bits, 10))
    found = sobol_points(len(expected), axes, bits, np.random.default_rng(3))
    assert np.array_equal(found, expected)
