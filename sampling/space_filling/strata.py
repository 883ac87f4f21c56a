"""The strata of a Latin hypercube: the parts of each axis that a sample should reach."""

import numpy as np
from numpy.typing import NDArray

from tilewright.sampling.space_filling.space import Indices, Space


class Strata:
    """One stratum for each level of each axis, numbered across all axes.

    An axis with more levels than the budget is cut into runs of neighbouring levels instead:
    half as many as the budget, since a run for every row would leave maximin nothing to move.
    """

    def __init__(self, space: Space, budget: int) -> None:
        self.of_rows = np.empty_like(space.levels)
        """For each axis, the stratum of each row."""
        self.count = 0
        self.most_on_one_axis = 0
        for axis, positions in enumerate(space.positions):
            levels = len(positions)
            runs = levels if levels <= budget else (budget + 1) // 2
            numbers = self.count + np.arange(levels) * runs // levels
            self.of_rows[axis] = numbers[space.levels[axis]]
            self.count += runs
            self.most_on_one_axis = max(self.most_on_one_axis, runs)

    def tally(self, rows: Indices) -> Indices:
        """How many of `rows` lie in each stratum."""
        return np.bincount(self.of_rows.take(rows, axis=1).ravel(), minlength=self.count)

    def shared(self, row: int, wanted: NDArray[np.bool_]) -> NDArray[np.int16]:
        """For every row, how many of the `wanted` strata it has in common with `row`."""
        own = self.of_rows[:, row]
        axes = np.flatnonzero(wanted[own])
        total: NDArray[np.int16] = np.sum(
            self.of_rows[axes] == own[axes, np.newaxis], axis=0, dtype=np.int16
        )
        return total
