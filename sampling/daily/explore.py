"""Space-filling: instances that were never timed, spread over sizes and axes together."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.core.families import is_vendor
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem, Variant
from tilewright.sampling.budget import allocate, spend
from tilewright.sampling.daily.candidate_pool import CandidatePool
from tilewright.sampling.daily.op_space import (
    Candidate,
    Weights,
    by_variant,
    coordinates,
    drawn_by_weight,
    new_seed,
    tunable,
)
from tilewright.sampling.space_filling import spread

# Several configs of one problem share its reference, and show the model what differs.
_CONFIGS_EACH = 8
# Weights draw a pool this many times too large, and the best-spread part of it is kept.
_POOL = 3


def explore(
    stock: CandidatePool, weights: Weights, count: int, rng: np.random.Generator
) -> list[Instance]:
    """Up to `count` instances. Earlier days' are repeated only when no new one is left."""
    strata = by_variant(weights)
    # The root lifts a rare dtype or layout, which needs a policy as much as a common one.
    masses = {variant: math.sqrt(sum(ours.values())) for variant, ours in strata.items()}
    chosen: list[Instance] = []
    for repeats in (False, True):

        def take(variant: Variant, share: int, repeats: bool = repeats) -> int:
            found = _explore_variant(stock, strata[variant], share, rng, repeats)
            chosen.extend(found)
            return len(found)

        spend(count - len(chosen), masses, take)
    return chosen


def quotas(
    total: int, offers: dict[Problem, list[Candidate]], weights: Weights
) -> dict[Problem, int]:
    """Shares for problems that were drawn by weight.

    The draw has used up a light problem's weight. One that was sure to be drawn has some left.
    """
    draws = len(offers) / sum(weights.values())
    left = {problem: max(1.0, weights[problem] * draws) for problem in offers}
    return allocate(total, left, {problem: len(choices) for problem, choices in offers.items()})


def _explore_variant(
    stock: CandidatePool, weights: Weights, count: int, rng: np.random.Generator, repeats: bool
) -> list[Instance]:
    wanted = math.ceil(count / _CONFIGS_EACH) if stock.space.is_tunable else _POOL * count
    offers: dict[Problem, list[Candidate]] = {}
    total = 0
    for problem in drawn_by_weight(weights, rng):
        if len(offers) >= wanted and total >= count:
            break
        if choices := stock.open(problem, repeats):
            offers[problem] = choices
            total += len(choices)

    chosen: list[Instance] = []
    if stock.space.is_tunable and count > 1:  # the vendor's library is timed beside every problem
        for problem, choices in offers.items():
            vendors = (choice for choice in choices if is_vendor(choice.family))
            chosen += stock.take(problem, vendors, count - len(chosen))
            offers[problem] = tunable(choices)
    count -= len(chosen)

    pool: list[tuple[Problem, Candidate]] = []
    for problem, quota in quotas(count if repeats else _POOL * count, offers, weights).items():
        choices = offers[problem]
        indices = range(quota) if repeats else rng.choice(len(choices), quota, replace=False)
        pool += [(problem, choices[index]) for index in indices]
    for index in spread_instances(pool, count, rng):
        chosen += stock.take(pool[index][0], [pool[index][1]], 1)
    return chosen


def spread_instances(
    pool: Sequence[tuple[Problem, Candidate]], count: int, rng: np.random.Generator
) -> list[int]:
    rows = [
        {
            **choice.config.axes,
            **{f"@{name}": size for name, size in problem.shape._asdict().items()},
            "@family": choice.family,
        }
        for problem, choice in pool
    ]
    return [int(index) for index in spread(coordinates(rows), count, new_seed(rng))]
