"""Chooses well-spread rows in three stages: Sobol, Latin-hypercube coverage, then maximin."""

from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from tilewright.sampling.space_filling.points import ChosenRows, Indices, PointSet, Strata
from tilewright.sampling.space_filling.sobol import sobol_points

_SOBOL_SHARE = 0.25
# The most axes that Sobol's polynomials serve up to degree 4, 5, ... Each degree needs a bit.
_MAX_AXES_BY_DEGREE = (7, 13, 19, 37, 53, 101, 161, 337)


def spread(points: NDArray[np.float64], budget: int, seed: int) -> Indices:
    """Return the ascending indices of `budget` rows of `points` (rows by axes) that lie far apart.

    Distance is L1, with every axis scaled to [0, 1]. If the budget allows, all rows are returned.
    """
    if budget <= 0 or budget >= len(points):
        return np.arange(len(points) if budget > 0 else 0)
    if not np.isfinite(points).all():
        raise ValueError("points must be finite")
    rng = np.random.default_rng(seed % 2**64)
    # Shuffle the rows: a grid has many ties, which would otherwise go to the rows listed first.
    order = rng.permutation(len(points))
    point_set = PointSet(np.asarray(points, np.float64)[order])
    if not point_set.positions:
        return np.sort(order[:budget])

    chosen, strata = ChosenRows(point_set), Strata(point_set, budget)
    spare_budget = budget - strata.max_per_axis
    add_sobol_rows(chosen, max(1, min(int(budget * _SOBOL_SHARE), spare_budget)), rng)
    cover_strata(chosen, strata, budget)
    add_farthest_rows(chosen, budget)
    move_crowded_rows(chosen, strata)
    return np.sort(order[chosen.rows])


def add_sobol_rows(chosen: ChosenRows, count: int, rng: np.random.Generator) -> None:
    """Add the rows nearest to the first `count` points of a scrambled Sobol sequence."""
    positions = chosen.points.positions
    # Use just enough bits to tell the rows apart. More would make the scramble slower.
    degree = 4 + bisect_left(_MAX_AXES_BY_DEGREE, len(positions))
    bits = max(chosen.points.size.bit_length() + 2, degree)
    draws = sobol_points(count, len(positions), bits, rng)
    # Give each level equal odds. Rounding to the nearest value would under-sample the ends of an
    # axis, and the small levels of an axis that doubles.
    columns = [
        axis[(draw * len(axis)).astype(np.intp)]
        for axis, draw in zip(positions, draws.T, strict=True)
    ]
    for point in np.column_stack(columns):
        chosen.add(chosen.nearest(point))


def cover_strata(chosen: ChosenRows, strata: Strata, budget: int) -> None:
    """Add rows until no stratum is empty, each time the row that fills most, farthest on a tie.

    Once the budget is spent, rows that no stratum depends on are dropped to make room.
    """
    empty = strata.count_rows(chosen.rows) == 0
    if not empty.any():
        return
    gains = empty[strata.of_rows].sum(axis=0, dtype=np.int16)
    while empty.any() and (len(chosen) < budget or _drop_redundant_row(chosen, strata)):
        row = chosen.farthest(among=gains == gains.max())
        chosen.add(row)
        gains -= strata.count_shared(row, empty)
        empty[strata.of_rows[:, row]] = False


def _drop_redundant_row(chosen: ChosenRows, strata: Strata) -> bool:
    rows_in_stratum = strata.count_rows(chosen.rows)[strata.of_rows[:, chosen.rows]]
    redundant = chosen.rows[(rows_in_stratum > 1).all(axis=0)]
    if len(redundant):
        chosen.remove(redundant[chosen.gaps[redundant].argmin()])
    return len(redundant) > 0


def add_farthest_rows(chosen: ChosenRows, budget: int) -> None:
    while len(chosen) < budget:
        chosen.add(chosen.farthest())


def move_crowded_rows(chosen: ChosenRows, strata: Strata) -> None:
    """Move crowded rows until no pair is closer than the widest gap, leaving no stratum empty."""
    counts = strata.count_rows(chosen.rows)
    stuck = np.zeros(chosen.points.size, np.bool_)
    # Every move is an improvement, so the loop would end anyway; the limit only bounds its time.
    for _ in range(len(chosen)):
        movable = chosen.rows[~stuck[chosen.rows]]
        crowded = movable[chosen.gaps[movable].argmin()]
        if chosen.gaps[crowded] >= chosen.gaps[chosen.farthest()]:
            return
        chosen.remove(crowded)
        counts[strata.of_rows[:, crowded]] -= 1
        refills = strata.count_shared(crowded, counts == 0)
        row = chosen.farthest(among=refills == refills[crowded])
        if chosen.gaps[row] <= chosen.gaps[crowded]:
            row = crowded
            stuck[row] = True
        chosen.add(row)
        counts[strata.of_rows[:, row]] += 1
