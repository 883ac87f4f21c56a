"""The sampler's data structures: rows as points, the chosen rows, and Latin-hypercube strata."""

import numpy as np
from numpy.typing import NDArray

# Distances are integers, so that they add up identically on every machine. They have 16 bits
# because passes over all rows are nearly all of the work, and narrower arrays make those faster.
Distances = NDArray[np.int16]
Indices = NDArray[np.intp]
MAX_DISTANCE = np.iinfo(np.int16).max

_BLOCK_CELLS = 2**15  # a block of distances this small stays in the processor's cache
_CACHE_BYTES = 128 * 2**20
_MAX_UNCACHED_ROWS = 4096  # up to here, a NumPy call for each axis costs more than the arithmetic


class PointSet:
    """Holds rows as points, with every axis scaled to the same length and constant axes dropped."""

    def __init__(self, points: NDArray[np.float64]) -> None:
        axes = [axis for axis in np.ascontiguousarray(points.T) if axis.min() < axis.max()]
        length = (MAX_DISTANCE - 1) // max(len(axes), 1)
        self.size = len(points)
        self.positions: list[Distances] = []
        """The position of each level of each axis, in ascending order."""
        self.levels = np.empty((len(axes), self.size), np.int32)
        """The level of each row on each axis."""
        self.coordinates = np.empty((len(axes), self.size), np.int16)
        for index, axis in enumerate(axes):
            values = np.unique(axis)
            scaled = (values - values[0]) / (values[-1] - values[0])
            self.positions.append(np.rint(scaled * length).astype(np.int16))
            self.levels[index] = np.searchsorted(values, axis)
            self.coordinates[index] = self.positions[index][self.levels[index]]
        self._pair_distances: dict[tuple[int, bytes], Distances] = {}

    def distances(self, point: Distances) -> Distances:
        """Return the L1 distance from `point` to every row."""
        if self.size <= _MAX_UNCACHED_ROWS:
            return _l1(self.coordinates, point[:, np.newaxis])
        total = np.zeros(self.size, np.int16)
        for axis in range(0, len(point), 2):
            total += self._along_two_axes(axis, point[axis : axis + 2])
        return total

    def nearest_distances(self, rows: Indices, others: Indices) -> Distances:
        """Return the distance from each of `rows` to the nearest of `others`, itself excluded."""
        targets = self.coordinates.take(others, axis=1)
        nearest = np.empty(len(rows), np.int16)
        step = _BLOCK_CELLS // (len(others) + 1) + 1
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            distances = _distance_matrix(self.coordinates.take(block, axis=1), targets)
            distances[block[:, np.newaxis] == others] = MAX_DISTANCE
            nearest[start : start + step] = distances.min(axis=1, initial=MAX_DISTANCE)
        return nearest

    def _along_two_axes(self, axis: int, point: Distances) -> Distances:
        # Most pairs of axes have only a few levels, so the same arrays are needed repeatedly.
        key = (axis, point.tobytes())
        part = self._pair_distances.get(key)
        if part is None:
            part = _l1(self.coordinates[axis : axis + 2], point[:, np.newaxis])
            if len(self._pair_distances) * part.nbytes < _CACHE_BYTES:
                self._pair_distances[key] = part
        return part


def _distance_matrix(first: Distances, second: Distances) -> Distances:
    # NumPy is fast only along the last dimension, so make that the long one.
    if first.shape[1] > second.shape[1]:
        return _distance_matrix(second, first).T
    return _l1(first[:, :, np.newaxis], second[:, np.newaxis, :])


def _l1(first: Distances, second: Distances) -> Distances:
    offsets = first - second
    total: Distances = np.abs(offsets, out=offsets).sum(axis=0, dtype=np.int16)
    return total


class ChosenRows:
    """Tracks the chosen rows and each row's distance to them. A change takes one pass."""

    def __init__(self, points: PointSet) -> None:
        self.points = points
        self.rows: Indices = np.empty(0, np.intp)
        self.gaps: Distances = np.full(points.size, MAX_DISTANCE, np.int16)
        """The distance from each row, chosen or not, to the nearest other chosen row."""

    def __len__(self) -> int:
        return len(self.rows)

    def add(self, row: int) -> None:
        self.rows = np.append(self.rows, row)
        np.minimum(self.gaps, self._distances_from(row), out=self.gaps)

    def remove(self, row: int) -> None:
        self.rows = self.rows[self.rows != row]
        affected = np.flatnonzero(self._distances_from(row) == self.gaps)
        self.gaps[affected] = self.points.nearest_distances(affected, self.rows)

    def nearest(self, point: Distances) -> int:
        """Return the unchosen row that is nearest to `point`."""
        distances = self.points.distances(point)
        distances[self.rows] = MAX_DISTANCE
        return int(distances.argmin())

    def farthest(self, among: NDArray[np.bool_] | None = None) -> int:
        """Return the unchosen row that is farthest from the chosen rows."""
        gaps = self.gaps.copy() if among is None else np.where(among, self.gaps, -1)
        gaps[self.rows] = -1
        return int(gaps.argmax())

    def _distances_from(self, row: int) -> Distances:
        distances = self.points.distances(self.points.coordinates[:, row])
        distances[row] = MAX_DISTANCE
        return distances


class Strata:
    """Numbers the strata of a Latin hypercube: the parts of each axis that a sample should reach.

    Each level of each axis is a stratum. An axis with more levels than the budget is instead cut
    into runs of neighbouring levels. There are half as many runs as the budget, since one run per
    chosen row would leave the maximin stage nothing to move.
    """

    def __init__(self, points: PointSet, budget: int) -> None:
        self.of_rows = np.empty_like(points.levels)
        """The stratum of each row on each axis."""
        self.count = 0
        self.max_per_axis = 0
        for axis, positions in enumerate(points.positions):
            levels = len(positions)
            runs = levels if levels <= budget else (budget + 1) // 2
            numbers = self.count + np.arange(levels) * runs // levels
            self.of_rows[axis] = numbers[points.levels[axis]]
            self.count += runs
            self.max_per_axis = max(self.max_per_axis, runs)

    def count_rows(self, rows: Indices) -> Indices:
        """Return how many of `rows` lie in each stratum."""
        return np.bincount(self.of_rows.take(rows, axis=1).ravel(), minlength=self.count)

    def count_shared(self, row: int, wanted: NDArray[np.bool_]) -> NDArray[np.int16]:
        """Return, for every row, how many of the `wanted` strata it shares with `row`."""
        row_strata = self.of_rows[:, row]
        axes = np.flatnonzero(wanted[row_strata])
        total: NDArray[np.int16] = np.sum(
            self.of_rows[axes] == row_strata[axes, np.newaxis], axis=0, dtype=np.int16
        )
        return total
