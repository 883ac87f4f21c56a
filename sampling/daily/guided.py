"""A guided round: the untimed configs that are likeliest to beat the best, where that matters."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.sampling.daily.candidate_pool import CandidatePool
from tilewright.sampling.daily.op_space import Candidate, drawn_by_weight, tunable
from tilewright.sampling.daily.predictor import Predictor, most_promising

_CONFIGS_EACH = 3  # on average
_DOUBT = 0.08  # how far off the model may be, in log time


def guided(
    stock: CandidatePool, count: int, advisor: Predictor, rng: np.random.Generator
) -> list[Instance]:
    """Up to `count` instances; fewer where there is no model yet, or nothing new to time."""
    weights = stock.space.for_training
    untimed: dict[Problem, list[Candidate]] = {}
    for problem in drawn_by_weight(weights, rng):
        if len(untimed) >= math.ceil(count / _CONFIGS_EACH):
            break
        if choices := tunable(stock.open(problem)):
            untimed[problem] = choices
    if not untimed:
        return []
    asked = [[*choices, *_timed(stock, problem, choices)] for problem, choices in untimed.items()]
    predicted = advisor.predict(list(untimed), asked)

    # The draw has used up a light problem's weight. One that was sure to be drawn has some left.
    draws = len(untimed) / sum(weights.values())
    bids = [
        (max(1.0, weights[problem] * draws) * promise, problem, choice)
        for (problem, ours), choices, times in zip(untimed.items(), asked, predicted, strict=True)
        for choice, promise in _promises(choices, times, len(ours), count)
    ]
    chosen: list[Instance] = []
    for _, problem, choice in sorted(bids, key=lambda bid: -bid[0]):
        if len(chosen) == count:
            break
        chosen += stock.take(problem, [choice], 1)
    return chosen


def _timed(stock: CandidatePool, problem: Problem, untimed: Sequence[Candidate]) -> list[Candidate]:
    keys = {choice.key for choice in untimed}
    return [
        choice
        for choice in tunable(stock.space.candidates(problem))
        if choice.key not in keys and stock.cap.allows(problem.variant, choice)
    ]


def _promises(
    choices: Sequence[Candidate], times: Sequence[float], untimed: int, most: int
) -> Iterator[tuple[Candidate, float]]:
    """For the best of the first `untimed` choices, the chance of beating their family's others."""
    to_beat: dict[str, float] = {}
    for choice, time in zip(choices[untimed:], times[untimed:], strict=True):
        to_beat[choice.family] = min(time, to_beat.get(choice.family, math.inf))
    expected = {choice.key: time for choice, time in zip(choices, times, strict=True)}
    for place, choice in enumerate(most_promising(choices[:untimed], times[:untimed])[:most], 1):
        ratio = expected[choice.key] / to_beat.get(choice.family, math.inf)
        # It must also beat those that are timed before it, and they are expected to be faster.
        yield choice, 1 / (1 + min(ratio, 1e3) ** (1 / _DOUBT)) / place
