"""Sentinels: the same instances every day, since a fresh sample can show no regression."""

import heapq

from numpy.random import Generator

from tilewright.core.instances import Instance
from tilewright.sampling.daily.candidate_pool import BuildCap, CandidatePool, TimingHistory
from tilewright.sampling.daily.explore import explore
from tilewright.sampling.daily.op_space import Candidate, OpSearchSpace
from tilewright.sampling.daily.predictor import Predictor

_PICKS_SHARE = 0.25


def fixed_sentinels(
    space: OpSearchSpace, cap: BuildCap, count: int, rng: Generator
) -> list[Instance]:
    """Chosen with no regard to history or to today's plans, so that they never change."""
    blank = CandidatePool(space, TimingHistory(), cap)
    return explore(blank, space.for_training, count - int(_PICKS_SHARE * count), rng)


def take_sentinels(
    stock: CandidatePool, fixed: list[Instance], count: int, advisor: Predictor
) -> list[Instance]:
    """The fixed sentinels, then what the current policies pick for the heaviest problems."""
    chosen = [
        taken
        for instance in fixed
        for taken in stock.take(instance.problem, [Candidate(instance.family, instance.config)], 1)
    ]
    if stock.space.is_tunable:
        weights = stock.space.weights
        heaviest = heapq.nlargest(count - len(fixed), weights, lambda p: weights[p] * p.flops)
        for problem, picks in advisor.current_picks(heaviest).items():
            chosen += stock.take(problem, stock.timeable(problem, picks), count - len(chosen))
    return chosen
