"""Defines what the sampler needs from trained models, so that it need not import the learner."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Protocol

from tilewright.core.ops.base import Problem
from tilewright.sampling.daily.op_space import Candidate


class Predictor(Protocol):
    def predict(
        self, problems: Sequence[Problem], candidates: Sequence[Sequence[Candidate]]
    ) -> Sequence[Sequence[float]]:
        """Return the predicted microseconds of each problem's candidates; NaN with no model."""

    def picks_to_score(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        """Return the picks of the old and new policies, the model and the baselines."""

    def current_picks(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        """Return the picks of the policies that are in use now."""


class NullPredictor:
    """Predicts and picks nothing. It is used when no model has been trained."""

    def predict(
        self, problems: Sequence[Problem], candidates: Sequence[Sequence[Candidate]]
    ) -> Sequence[Sequence[float]]:
        return [[math.nan] * len(problem_candidates) for problem_candidates in candidates]

    def picks_to_score(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        return {}

    def current_picks(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        return {}


def most_promising(candidates: Sequence[Candidate], times: Sequence[float]) -> list[Candidate]:
    """Sort candidates fastest first, alternating between families, since each needs a policy."""
    predicted = sorted((time, index) for index, time in enumerate(times) if not math.isnan(time))
    ranks: Counter[str] = Counter()
    ranked = []
    for _, index in predicted:
        ranks[candidates[index].family] += 1
        ranked.append((ranks[candidates[index].family], candidates[index]))
    return [candidate for _, candidate in sorted(ranked, key=lambda entry: entry[0])]
