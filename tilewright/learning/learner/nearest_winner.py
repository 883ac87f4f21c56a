"""Stands in for the nets when only winners are known: no timing says how bad the others are."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from tilewright.learning.learner.features import FeatureBatch
from tilewright.learning.timings import Bools, Floats

_SIZE_FEATURES = ("m", "n", "k", "batch")
_VARIANT_FEATURES = (
    "turned",
    "a_by_row",
    "b_by_row",
    "bias",
    "scaled",
    "peak_flops",
    "output_bytes",
)
_PENALTY_PER_DOUBLING = (
    0.05  # in log time. It only orders the configs, and is never shown as a score
)
_MAX_DISTANCE = 60.0


@dataclass(frozen=True)
class NearestWinner:
    """A config is as good as the nearest problem that it won is near."""

    places: list[list[float]]
    winners: list[str]
    targets: list[float]

    @classmethod
    def fit(cls, described: FeatureBatch, targets: Floats, won: Bools) -> Self:
        rows = np.flatnonzero(won)
        return cls(
            _coordinates(described)[described.problem_index[rows]].tolist(),
            [described.configs[index].key for index in described.config_index[rows]],
            targets[rows].tolist(),
        )

    def predict(self, described: FeatureBatch) -> Floats:
        numbers: dict[str, int] = {}
        asked = np.array([numbers.setdefault(c.key, len(numbers)) for c in described.configs])
        winners = np.array([numbers.get(key, -1) for key in self.winners])
        known, places = np.array(self.places), _coordinates(described)
        table = np.empty((len(places), len(numbers) + 1))
        for row, place in zip(table, places, strict=True):
            distances = np.abs(known - place).sum(axis=1)
            nearest = distances.argmin()
            further = np.full(len(row), _MAX_DISTANCE)
            np.minimum.at(further, winners, distances - distances[nearest])
            row[:] = self.targets[nearest] + _PENALTY_PER_DOUBLING * further
        predicted: Floats = table[described.problem_index, asked[described.config_index]]
        return predicted

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(**document)


def _coordinates(described: FeatureBatch) -> Floats:
    """In doublings of each size. Another dtype or layout counts as far away."""
    logs = np.log2(
        np.column_stack(
            [described.of_problem[name] for name in (*_SIZE_FEATURES, *_VARIANT_FEATURES)]
        )
    )
    logs[:, len(_SIZE_FEATURES) :] *= 10
    return logs
