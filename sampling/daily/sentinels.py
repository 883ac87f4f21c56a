"""Sentinels: the same instances every day, since a fresh sample can show no regression."""

import heapq

from numpy.random import Generator

from tilewright.core.instances import Instance
from tilewright.sampling.daily.advice import Advisor
from tilewright.sampling.daily.builds import BuildCap
from tilewright.sampling.daily.explore import explore
from tilewright.sampling.daily.history import History
from tilewright.sampling.daily.space import Choice, Space
from tilewright.sampling.daily.stock import Stock

_PICKS_SHARE = 0.25


def fixed_sentinels(space: Space, cap: BuildCap, count: int, rng: Generator) -> list[Instance]:
    """Chosen with no regard to history or to today's plans, so that they never change."""
    blank = Stock(space, History(), cap)
    return explore(blank, space.for_training, count - int(_PICKS_SHARE * count), rng)


def take_sentinels(
    stock: Stock, fixed: list[Instance], count: int, advisor: Advisor
) -> list[Instance]:
    """The fixed sentinels, then what the current policies pick for the heaviest problems."""
    chosen = [
        taken
        for instance in fixed
        for taken in stock.take(instance.problem, [Choice(instance.family, instance.config)], 1)
    ]
    if stock.space.tunable:
        weights = stock.space.weights
        heaviest = heapq.nlargest(count - len(fixed), weights, lambda p: weights[p] * p.flops)
        for problem, picks in advisor.shipped(heaviest).items():
            chosen += stock.take(problem, stock.timeable(problem, picks), count - len(chosen))
    return chosen
