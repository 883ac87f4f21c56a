"""The three stages in order, on an array of points."""

import numpy as np
from numpy.typing import NDArray

from tilewright.sampling.space_filling.cover import cover
from tilewright.sampling.space_filling.maximin import exchange, fill
from tilewright.sampling.space_filling.selection import Selection
from tilewright.sampling.space_filling.sobol import scatter
from tilewright.sampling.space_filling.space import Indices, Space
from tilewright.sampling.space_filling.strata import Strata

_SOBOL_SHARE = 0.25


def spread(points: NDArray[np.float64], budget: int, seed: int) -> Indices:
    """The indices, rising, of `budget` rows of `points` (rows by axes) that lie far apart.

    Distance is L1 with every axis scaled to [0, 1]. A budget of all rows or more takes them all.
    """
    if budget <= 0 or budget >= len(points):
        return np.arange(len(points) if budget > 0 else 0)
    if not np.isfinite(points).all():
        raise ValueError("points must be finite")
    rng = np.random.default_rng(seed % 2**64)
    # A grid is full of ties, which would otherwise always go to the rows listed first.
    order = rng.permutation(len(points))
    space = Space(np.asarray(points, np.float64)[order])
    if not space.positions:
        return np.sort(order[:budget])

    chosen, strata = Selection(space), Strata(space, budget)
    not_needed_for_cover = budget - strata.most_on_one_axis
    scatter(chosen, max(1, min(int(budget * _SOBOL_SHARE), not_needed_for_cover)), rng)
    cover(chosen, strata, budget)
    fill(chosen, budget)
    exchange(chosen, strata)
    return np.sort(order[chosen.rows])
