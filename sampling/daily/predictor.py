"""What sampling asks of the learner. It is passed in, so sampling knows nothing of models."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Protocol

from tilewright.core.ops.base import Problem
from tilewright.sampling.daily.op_space import Candidate


class Predictor(Protocol):
    def predict(
        self, problems: Sequence[Problem], choices: Sequence[Sequence[Candidate]]
    ) -> Sequence[Sequence[float]]:
        """The expected microseconds of each problem's choices; NaN where there is no model."""

    def picks_to_score(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        """What is scored: the picks of the old and new policies, the model and the baselines."""

    def current_picks(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        """The picks of the policies that are in use now."""


class NullPredictor:
    """For when nothing has been learned."""

    def predict(
        self, problems: Sequence[Problem], choices: Sequence[Sequence[Candidate]]
    ) -> Sequence[Sequence[float]]:
        return [[math.nan] * len(ours) for ours in choices]

    def picks_to_score(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        return {}

    def current_picks(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        return {}


def most_promising(choices: Sequence[Candidate], times: Sequence[float]) -> list[Candidate]:
    """Fastest first, taking the families in turn: each of them needs a policy of its own."""
    known = sorted((time, index) for index, time in enumerate(times) if not math.isnan(time))
    seen: Counter[str] = Counter()
    turns = []
    for _, index in known:
        seen[choices[index].family] += 1
        turns.append((seen[choices[index].family], choices[index]))
    return [choice for _, choice in sorted(turns, key=lambda turn: turn[0])]
