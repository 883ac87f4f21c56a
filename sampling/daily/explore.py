"""Chooses instances with no model: a space-filling sample, and the sentinels of every day."""

import heapq
import math
from collections.abc import Collection, Sequence

import numpy as np

from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem, Variant
from tilewright.sampling.budget import allocate, spend
from tilewright.sampling.daily.candidate_pool import BuildCap, CandidatePool
from tilewright.sampling.daily.history import TimingHistory
from tilewright.sampling.daily.op_space import (
    Candidate,
    OpSearchSpace,
    Weights,
    by_variant,
    coordinates,
    drawn_by_weight,
    new_seed,
)
from tilewright.sampling.daily.predictor import Predictor
from tilewright.sampling.space_filling import spread

# Several configs of one problem share its reference output, and show the model what differs.
_EXPLORED_PER_PROBLEM = 8
# Weights draw this multiple of the instances needed, and the best-spread ones are kept.
_OVERSAMPLING = 3
_SENTINEL_PICKS_SHARE = 0.25


def explore(
    pool: CandidatePool, weights: Weights, count: int, rng: np.random.Generator
) -> list[Instance]:
    """Plan up to `count` instances spread over sizes and axes, preferring those never timed."""
    variants = by_variant(weights)
    # The square root favours a rare dtype or layout, which needs a policy as much as any other.
    boosted = {variant: math.sqrt(sum(group.values())) for variant, group in variants.items()}
    chosen: list[Instance] = []
    for repeats in (False, True):

        def take(variant: Variant, share: int, repeats: bool = repeats) -> int:
            found = _explore_variant(pool, variants[variant], share, rng, repeats)
            chosen.extend(found)
            return len(found)

        spend(count - len(chosen), boosted, take)
    return chosen


def share_weights(drawn: Collection[Problem], weights: Weights) -> dict[Problem, float]:
    """Return the relative shares of problems that were drawn by weight.

    The draw has already counted their weights, so each gets an equal share. Those expected to be
    drawn more than once get proportionally more.
    """
    draws_per_weight = len(drawn) / sum(weights.values())
    return {problem: max(1.0, weights[problem] * draws_per_weight) for problem in drawn}


def _explore_variant(
    pool: CandidatePool, weights: Weights, count: int, rng: np.random.Generator, repeats: bool
) -> list[Instance]:
    is_tunable = pool.space.is_tunable
    wanted = math.ceil(count / _EXPLORED_PER_PROBLEM) if is_tunable else _OVERSAMPLING * count
    available: dict[Problem, list[Candidate]] = {}
    total = 0
    for problem in drawn_by_weight(weights, rng):
        if len(available) >= wanted and total >= count:
            break
        if candidates := pool.available(problem, repeats):
            available[problem] = candidates
            total += len(candidates)

    chosen: list[Instance] = []
    if is_tunable and count > 1:
        for problem, candidates in available.items():
            if baselines := pool.space.baselines(problem):
                chosen += pool.plan_baselines(problem, baselines, count - len(chosen), repeats)
                keys = {baseline.key for baseline in baselines}
                available[problem] = [c for c in candidates if c.key not in keys]
    count -= len(chosen)

    shortlist: list[tuple[Problem, Candidate]] = []
    size = count if repeats else _OVERSAMPLING * count
    limits = {problem: len(candidates) for problem, candidates in available.items()}
    for problem, quota in allocate(size, share_weights(available, weights), limits).items():
        candidates = available[problem]
        indices = range(quota) if repeats else rng.choice(len(candidates), quota, replace=False)
        shortlist += [(problem, candidates[index]) for index in indices]
    for index in spread_instances(shortlist, count, rng):
        chosen += pool.plan(shortlist[index][0], [shortlist[index][1]], 1)
    return chosen


def spread_instances(
    shortlist: Sequence[tuple[Problem, Candidate]], count: int, rng: np.random.Generator
) -> list[int]:
    """Return the positions of `count` instances that lie far apart, in their sizes and axes."""
    rows = [
        {
            **candidate.config.axes,
            **{f"@{name}": size for name, size in problem.dims.items()},
            "@family": candidate.family,
        }
        for problem, candidate in shortlist
    ]
    return [int(index) for index in spread(coordinates(rows), count, new_seed(rng))]


def fixed_sentinels(
    space: OpSearchSpace, build_cap: BuildCap, count: int, rng: np.random.Generator
) -> list[Instance]:
    """Return the instances that are timed every day, since only repeats can show a regression.

    The choice ignores the history and today's other plans, so that it never changes.
    """
    fresh_pool = CandidatePool(space, TimingHistory(), build_cap)
    return explore(fresh_pool, space.for_training, count - int(_SENTINEL_PICKS_SHARE * count), rng)


def plan_sentinels(
    pool: CandidatePool, fixed: list[Instance], count: int, predictor: Predictor
) -> list[Instance]:
    """Plan the fixed sentinels, then the current policies' picks for the heaviest problems."""
    chosen = [
        taken
        for instance in fixed
        for taken in pool.plan(instance.problem, [Candidate(instance.family, instance.config)], 1)
    ]
    if pool.space.is_tunable:
        weights = pool.space.weights
        heaviest = heapq.nlargest(
            count - len(fixed),
            weights,
            lambda p: weights[p] * (p.flops or math.prod(map(float, p.sizes))),
        )
        for problem, picks in predictor.current_picks(heaviest).items():
            chosen += pool.plan(problem, pool.runnable(problem, picks), count - len(chosen))
    return chosen
