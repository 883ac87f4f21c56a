"""A nearest-neighbour predictor for data that holds only winners, and so no times of losers."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from tilewright.learning.learner.features import FeatureBatch
from tilewright.learning.timings import Bools, Floats

_PENALTY_PER_DOUBLING = 0.05  # in log time. It only orders the configs, and is never shown
_MAX_DISTANCE = 60.0


@dataclass(frozen=True)
class NearestWinner:
    """Ranks each config by the distance to the nearest problem that it won."""

    places: list[list[float]]  # the coordinates of each winner's problem
    winners: list[str]
    targets: list[float]

    @classmethod
    def fit(cls, batch: FeatureBatch, targets: Floats, won: Bools) -> Self:
        rows = np.flatnonzero(won)
        return cls(
            batch.coordinates[batch.problem_index[rows]].tolist(),
            [batch.configs[index].key for index in batch.config_index[rows]],
            targets[rows].tolist(),
        )

    def predict(self, batch: FeatureBatch) -> Floats:
        """Return a single row of predictions, where an ensemble gives one for each net."""
        column_of: dict[str, int] = {}
        columns = np.array([column_of.setdefault(c.key, len(column_of)) for c in batch.configs])
        winners = np.array([column_of.get(key, -1) for key in self.winners])
        known, queries = np.array(self.places), batch.coordinates
        table = np.empty((len(queries), len(column_of) + 1))
        for row, query in zip(table, queries, strict=True):
            distances = np.abs(known - query).sum(axis=1)
            nearest = distances.argmin()
            extra_distance = np.full(len(row), _MAX_DISTANCE)
            np.minimum.at(extra_distance, winners, distances - distances[nearest])
            row[:] = self.targets[nearest] + _PENALTY_PER_DOUBLING * extra_distance
        predicted: Floats = table[batch.problem_index, columns[batch.config_index]]
        return predicted[None]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(**document)
