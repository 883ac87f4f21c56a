"""A guided round: the untimed configs that the model expects to be fastest."""

import math

import numpy as np

from sampling.daily.advice import Advisor, most_promising
from sampling.daily.explore import quotas
from sampling.daily.space import Choice, drawn_by_weight, tunable
from sampling.daily.stock import Stock
from workloads.instances import Instance
from workloads.ops.base import Problem

_CONFIGS_EACH = 3


def guided(stock: Stock, count: int, advisor: Advisor, rng: np.random.Generator) -> list[Instance]:
    """Up to `count` instances; fewer where there is no model yet, or nothing new to time."""
    weights = stock.space.for_training
    offers: dict[Problem, list[Choice]] = {}
    for problem in drawn_by_weight(weights, rng):
        if len(offers) >= math.ceil(count / _CONFIGS_EACH):
            break
        if choices := tunable(stock.open(problem)):
            offers[problem] = choices
    if not offers:
        return []
    predicted = advisor.predict(list(offers), list(offers.values()))
    ranked = {
        problem: most_promising(choices, times)
        for (problem, choices), times in zip(offers.items(), predicted, strict=True)
    }
    return [
        instance
        for problem, quota in quotas(count, ranked, weights).items()
        for instance in stock.take(problem, ranked[problem], quota)
    ]
