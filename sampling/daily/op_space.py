"""Describes what can be timed for one op. Problems are listed; configs are made on demand."""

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
    """A config of one family that could be timed on a problem."""

    family: str
    config: Config

    @property
    def key(self) -> tuple[str, str]:
        return self.family, self.config.key


Weights = Mapping[Problem, float]


@dataclass(frozen=True)
class OpSearchSpace:
    """The weighted problems of one op, and the candidates of each."""

    weights: Weights
    candidates: Callable[[Problem], Sequence[Candidate]]
    is_tunable: bool  # whether there is anything to choose, and so to learn and to audit
    candidates_only: bool = False  # whether nothing else can be timed, as in a recorded table
    families: Mapping[str, Family] = field(default_factory=lambda: BUILT_IN_FAMILIES)
    # Whether a pick may be timed, even if it is not among the candidates.
    is_runnable: Callable[[Problem, Candidate], bool] = lambda problem, pick: True

    @cached_property
    def for_audit(self) -> Weights:
        """The weights of the problems that are held out for scoring."""
        return {p: w for p, w in self.weights.items() if self.is_tunable and p.is_audit}

    @cached_property
    def for_training(self) -> Weights:
        return {p: w for p, w in self.weights.items() if p not in self.for_audit}


def mix_suites(suites: Iterable[Suite]) -> dict[str, dict[Problem, float]]:
    """Return each op's problem weights. Every suite of an op has the same total weight."""
    mixed: dict[str, dict[Problem, float]] = defaultdict(dict)
    for suite in suites:
        totals: dict[str, float] = defaultdict(float)
        for problem, weight in suite.weights.items():
            totals[problem.op] += weight
        for problem, weight in suite.weights.items():
            if weight > 0:
                op_weights = mixed[problem.op]
                op_weights[problem] = op_weights.get(problem, 0.0) + weight / totals[problem.op]
    return dict(mixed)


def by_variant(weights: Weights) -> dict[Variant, dict[Problem, float]]:
    groups: dict[Variant, dict[Problem, float]] = defaultdict(dict)
    for problem, weight in weights.items():
        groups[problem.variant][problem] = weight
    return dict(groups)


def drawn_by_weight(weights: Weights, rng: np.random.Generator) -> Iterator[Problem]:
    """Yield every problem once, in a random order in which heavier ones tend to come first."""
    problems = list(weights)
    arrival_times = rng.exponential(size=len(problems)) / np.fromiter(weights.values(), float)
    return (problems[index] for index in np.argsort(arrival_times, kind="stable"))


def without_vendors(candidates: Iterable[Candidate]) -> list[Candidate]:
    return [candidate for candidate in candidates if not is_vendor(candidate.family)]


def coordinates(rows: Sequence[Mapping[str, AxisValue]]) -> NDArray[np.float64]:
    """Convert rows to points. Numbers are placed by logarithm, since sizes grow by factors."""

    def position(value: AxisValue) -> float:
        if value is None:
            return 0.0
        if isinstance(value, str):
            return float(int(stable_hash(value), 16) % 2**20)
        return math.copysign(math.log2(1 + abs(value)), value)

    distinct = {value for row in rows for value in row.values()}
    positions = {value: position(value) for value in distinct}
    names = sorted({name for row in rows for name in row})
    points = [[positions[row[name]] if name in row else 0.0 for name in names] for row in rows]
    return np.array(points, float).reshape(len(rows), len(names))


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**32))
