"""The rows chosen so far, and how far every row is from them."""

import numpy as np
from numpy.typing import NDArray

from tilewright.sampling.space_filling.space import FAR, Distances, Indices, Space


class Selection:
    """A changing set of rows of a space. Adding or removing one costs a pass over the space."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.rows: Indices = np.empty(0, np.intp)
        self.gaps: Distances = np.full(space.size, FAR, np.int16)
        """From each row, chosen or not, to the nearest chosen row other than itself."""

    def __len__(self) -> int:
        return len(self.rows)

    def add(self, row: int) -> None:
        self.rows = np.append(self.rows, row)
        np.minimum(self.gaps, self._distances(row), out=self.gaps)

    def remove(self, row: int) -> None:
        self.rows = self.rows[self.rows != row]
        orphans = np.flatnonzero(self._distances(row) == self.gaps)
        self.gaps[orphans] = self.space.gaps(orphans, self.rows)

    def nearest(self, point: Distances) -> int:
        """The unchosen row that is nearest to `point`."""
        distances = self.space.distances(point)
        distances[self.rows] = FAR
        return int(distances.argmin())

    def farthest(self, among: NDArray[np.bool_] | None = None) -> int:
        """The unchosen row that is farthest from the chosen ones."""
        gaps = self.gaps.copy() if among is None else np.where(among, self.gaps, -1)
        gaps[self.rows] = -1
        return int(gaps.argmax())

    def _distances(self, row: int) -> Distances:
        distances = self.space.distances(self.space.coordinates[:, row])
        distances[row] = FAR
        return distances
