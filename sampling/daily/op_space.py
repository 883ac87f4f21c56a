"""What is on offer for one op. Problems are listed; configs only for the problems in hand."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.families import Family, is_vendor
from tilewright.core.files import stable_hash
from tilewright.core.instances import AxisValue, Config
from tilewright.core.ops.base import Problem, Variant
from tilewright.suites.base import Suite


class Candidate(NamedTuple):
    family: str
    config: Config

    @property
    def key(self) -> tuple[str, str]:
        return self.family, self.config.key


Weights = Mapping[Problem, float]


@dataclass(frozen=True)
class OpSearchSpace:
    weights: Weights
    candidates: Callable[[Problem], Sequence[Candidate]]
    is_tunable: bool  # whether there is anything to choose, and so to learn and to audit
    candidates_only: bool = False  # whether only the offers can be timed, as in a recorded table
    families: Mapping[str, Family] = field(default_factory=lambda: BUILT_IN_FAMILIES)
    is_runnable: Callable[[Problem, Candidate], bool] = lambda problem, pick: (
        True
    )  # a pick off the offers

    @cached_property
    def for_audit(self) -> Weights:
        return {
            p: weight for p, weight in self.weights.items() if self.is_tunable and p.shape.is_audit
        }

    @cached_property
    def for_training(self) -> Weights:
        return {p: weight for p, weight in self.weights.items() if p not in self.for_audit}


def mix_suites(suites: Iterable[Suite]) -> dict[str, dict[Problem, float]]:
    """Each op's problems. Within an op every suite weighs the same, however long it is."""
    mixed: dict[str, dict[Problem, float]] = defaultdict(dict)
    for suite in suites:
        totals: dict[str, float] = defaultdict(float)
        for problem, weight in suite.weights.items():
            totals[problem.op] += weight
        for problem, weight in suite.weights.items():
            if weight > 0:
                ours = mixed[problem.op]
                ours[problem] = ours.get(problem, 0.0) + weight / totals[problem.op]
    return dict(mixed)


def by_variant(weights: Weights) -> dict[Variant, dict[Problem, float]]:
    strata: dict[Variant, dict[Problem, float]] = defaultdict(dict)
    for problem, weight in weights.items():
        strata[problem.variant][problem] = weight
    return dict(strata)


def drawn_by_weight(weights: Weights, rng: np.random.Generator) -> Iterator[Problem]:
    """Every problem once, in a random order in which heavy ones tend to come first."""
    problems = list(weights)
    delays = rng.exponential(size=len(problems)) / np.fromiter(weights.values(), float)
    return (problems[index] for index in np.argsort(delays, kind="stable"))


def tunable(choices: Iterable[Candidate]) -> list[Candidate]:
    return [choice for choice in choices if not is_vendor(choice.family)]


def coordinates(rows: Sequence[Mapping[str, AxisValue]]) -> NDArray[np.float64]:
    """Rows as points. Sizes and tiles grow by factors, so numbers are placed by their logarithm."""

    def place(value: AxisValue) -> float:
        if isinstance(value, str):
            return float(int(stable_hash(value), 16) % 2**20)
        return math.copysign(math.log2(1 + abs(value)), value)

    places = {value: place(value) for value in {value for row in rows for value in row.values()}}
    names = sorted({name for row in rows for name in row})
    points = [[places[row[name]] if name in row else 0.0 for name in names] for row in rows]
    return np.array(points, float).reshape(len(rows), len(names))


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**32))
