"""Describes what can be timed for one op. Problems are listed; configs are made on demand."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.families import Family
from tilewright.core.files import stable_hash
from tilewright.core.instances import AxisValue, Config
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.targets import Target
from tilewright.sampling.budget import exceeds_memory
from tilewright.suites.base import Suite

_MIN_SCORED_PROBLEMS = 5  # fewer held-out problems give no score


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
    # The candidates that are timed on every sampled problem, to compare the others with.
    baselines: Callable[[Problem], Sequence[Candidate]] = lambda problem: ()
    holds_out: bool = True  # whether the audit problems are kept for scoring

    @classmethod
    def of_families(cls, weights: Weights, families: Sequence[Family], target: Target) -> Self:
        def candidates(problem: Problem) -> list[Candidate]:
            found = [Candidate(f.name, c) for f in families for c in f.configs(problem, target)]
            return found[:1] if exceeds_memory(problem, target, families) else found

        def baselines(problem: Problem) -> list[Candidate]:
            fitting = () if exceeds_memory(problem, target, families) else families
            return [
                Candidate(f.name, c) for f in fitting for c in f.baseline_configs(problem, target)
            ]

        def is_runnable(problem: Problem, pick: Candidate) -> bool:
            family = by_name.get(pick.family)
            if family is None or not (family.user_defined or family.list_configs):
                return True
            return not family.rejection_reason(problem, pick.config, target)

        by_name = {family.name: family for family in families}
        is_tunable = any(family.has_choice for family in families)
        return cls(weights, candidates, is_tunable, False, by_name, is_runnable, baselines)

    @property
    def op(self) -> str:
        return next(iter(self.weights)).op

    @property
    def has_shape(self) -> bool:
        return next(iter(self.weights)).variant.has_shape

    @cached_property
    def for_audit(self) -> Weights:
        """The weights of the problems that are held out for scoring.

        A short list of named sizes has too few for a score, so all of its sizes are learned from.
        """
        if not (self.is_tunable and self.holds_out):
            return {}
        held_out = {problem: weight for problem, weight in self.weights.items() if problem.is_audit}
        return held_out if len(held_out) >= _MIN_SCORED_PROBLEMS or self.has_shape else {}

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
