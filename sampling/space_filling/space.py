"""Candidate rows as points, and the L1 distances between them."""

import numpy as np
from numpy.typing import NDArray

# Whole-number distances add up the same on every machine, and 16 bits keep the passes over the
# rows, which are nearly all of the work, short.
Distances = NDArray[np.int16]
Indices = NDArray[np.intp]
FAR = np.iinfo(np.int16).max

_BLOCK_CELLS = 2**15  # a block of distances this small stays in the processor's cache
_CACHE_BYTES = 128 * 2**20
_FEW_ROWS = 4096  # up to here, a NumPy call for each axis costs more than the arithmetic


class Space:
    """Points with every axis scaled to the same length. Constant axes are left out."""

    def __init__(self, points: NDArray[np.float64]) -> None:
        axes = [axis for axis in np.ascontiguousarray(points.T) if axis.min() < axis.max()]
        length = (FAR - 1) // max(len(axes), 1)
        self.size = len(points)
        self.positions: list[Distances] = []
        """For each axis, where each of its levels lies, in rising order."""
        self.levels = np.empty((len(axes), self.size), np.int32)
        """For each axis, the level of each row."""
        self.coordinates = np.empty((len(axes), self.size), np.int16)
        for index, axis in enumerate(axes):
            values = np.unique(axis)
            scaled = (values - values[0]) / (values[-1] - values[0])
            self.positions.append(np.rint(scaled * length).astype(np.int16))
            self.levels[index] = np.searchsorted(values, axis)
            self.coordinates[index] = self.positions[index][self.levels[index]]
        self._parts: dict[tuple[int, bytes], Distances] = {}

    def distances(self, point: Distances) -> Distances:
        """From `point` to every row."""
        if self.size <= _FEW_ROWS:
            return _l1(self.coordinates, point[:, np.newaxis])
        total = np.zeros(self.size, np.int16)
        for axis in range(0, len(point), 2):
            total += self._along_pair(axis, point[axis : axis + 2])
        return total

    def gaps(self, rows: Indices, others: Indices) -> Distances:
        """From each of `rows` to the nearest of `others` that is not that row itself."""
        targets = self.coordinates.take(others, axis=1)
        gaps = np.empty(len(rows), np.int16)
        step = _BLOCK_CELLS // (len(others) + 1) + 1
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            distances = _matrix(self.coordinates.take(block, axis=1), targets)
            distances[block[:, np.newaxis] == others] = FAR
            gaps[start : start + step] = distances.min(axis=1, initial=FAR)
        return gaps

    def _along_pair(self, axis: int, point: Distances) -> Distances:
        # Most pairs of axes have a handful of levels, so the same arrays are asked for again.
        key = (axis, point.tobytes())
        part = self._parts.get(key)
        if part is None:
            part = _l1(self.coordinates[axis : axis + 2], point[:, np.newaxis])
            if len(self._parts) * part.nbytes < _CACHE_BYTES:
                self._parts[key] = part
        return part


def _matrix(first: Distances, second: Distances) -> Distances:
    # NumPy is quick only along the last dimension, so that one must be the long one.
    if first.shape[1] > second.shape[1]:
        return _matrix(second, first).T
    return _l1(first[:, :, np.newaxis], second[:, np.newaxis, :])


def _l1(first: Distances, second: Distances) -> Distances:
    offsets = first - second
    total: Distances = np.abs(offsets, out=offsets).sum(axis=0, dtype=np.int16)
    return total
