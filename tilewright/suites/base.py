"""Defines a suite: a named, weighted list of problems."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from tilewright.core.ops.base import Problem


@dataclass(frozen=True)
class Suite:
    name: str
    description: str
    weights: Mapping[Problem, float]

    @classmethod
    def of(cls, name: str, description: str, entries: Iterable[tuple[Problem, float]]) -> Self:
        """Build a suite from (problem, weight) pairs. A repeated problem's weights are added."""
        weights: dict[Problem, float] = {}
        for problem, weight in entries:
            weights[problem] = weights.get(problem, 0.0) + weight
        return cls(name, description, weights)
