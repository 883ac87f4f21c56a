"""Stands in for the nets when only winners are known: no timing says how bad the others are."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from tilewright.learning.learner.features import Described
from tilewright.learning.timings import Flags, Floats

_SIZES = ("m", "n", "k", "batch")
_KINDS = ("turned", "a_by_row", "b_by_row", "bias", "scaled", "peak_flops", "output_bytes")
_PER_DOUBLING = 0.05  # in log time. It only orders the configs, and is never shown as a score
_FARTHEST = 60.0


@dataclass(frozen=True)
class NearestWinner:
    """A config is as good as the nearest problem that it won is near."""

    places: list[list[float]]
    winners: list[str]
    targets: list[float]

    @classmethod
    def fit(cls, described: Described, targets: Floats, won: Flags) -> Self:
        rows = np.flatnonzero(won)
        return cls(
            _places(described)[described.problem_index[rows]].tolist(),
            [described.configs[index].key for index in described.config_index[rows]],
            targets[rows].tolist(),
        )

    def predict(self, described: Described) -> Floats:
        numbers: dict[str, int] = {}
        asked = np.array([numbers.setdefault(c.key, len(numbers)) for c in described.configs])
        winners = np.array([numbers.get(key, -1) for key in self.winners])
        known, places = np.array(self.places), _places(described)
        table = np.empty((len(places), len(numbers) + 1))
        for row, place in zip(table, places, strict=True):
            distances = np.abs(known - place).sum(axis=1)
            nearest = distances.argmin()
            further = np.full(len(row), _FARTHEST)
            np.minimum.at(further, winners, distances - distances[nearest])
            row[:] = self.targets[nearest] + _PER_DOUBLING * further
        predicted: Floats = table[described.problem_index, asked[described.config_index]]
        return predicted

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(**document)


def _places(described: Described) -> Floats:
    """In doublings of each size. Another dtype or layout counts as far away."""
    logs = np.log2(np.column_stack([described.of_problem[name] for name in (*_SIZES, *_KINDS)]))
    logs[:, len(_SIZES) :] *= 10
    return logs
