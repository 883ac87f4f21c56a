"""The four ways to choose instances: space-filling, sentinels, model guidance and the audit."""

import heapq
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from tilewright.core.families import is_vendor
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem, Variant
from tilewright.sampling.budget import allocate, spend
from tilewright.sampling.daily.candidate_pool import BuildCap, CandidatePool, TimingHistory
from tilewright.sampling.daily.op_space import (
    Candidate,
    OpSearchSpace,
    Weights,
    by_variant,
    coordinates,
    drawn_by_weight,
    new_seed,
    without_vendors,
)
from tilewright.sampling.daily.predictor import Predictor, most_promising
from tilewright.sampling.space_filling import spread

# Several configs of one problem share its reference output, and show the model what differs.
_EXPLORED_PER_PROBLEM = 8
# Weights draw this multiple of the instances needed, and the best-spread ones are kept.
_OVERSAMPLING = 3
_SENTINEL_PICKS_SHARE = 0.25
_GUIDED_PER_PROBLEM = 3  # on average
_MODEL_ERROR = 0.08  # the model's assumed error, in log time
_AUDIT_SHARE = 0.10
_MIN_AUDIT_WIDTH, _MAX_AUDIT_WIDTH = 14, 24  # instances per problem
_MIN_AUDIT_PROBLEMS = 6  # needed for a first score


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


def _share_weights(drawn: Collection[Problem], weights: Weights) -> dict[Problem, float]:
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
    if is_tunable and count > 1:  # time the vendor's library on every problem
        for problem, candidates in available.items():
            vendors = (candidate for candidate in candidates if is_vendor(candidate.family))
            chosen += pool.plan(problem, vendors, count - len(chosen))
            available[problem] = without_vendors(candidates)
    count -= len(chosen)

    shortlist: list[tuple[Problem, Candidate]] = []
    size = count if repeats else _OVERSAMPLING * count
    limits = {problem: len(candidates) for problem, candidates in available.items()}
    for problem, quota in allocate(size, _share_weights(available, weights), limits).items():
        candidates = available[problem]
        indices = range(quota) if repeats else rng.choice(len(candidates), quota, replace=False)
        shortlist += [(problem, candidates[index]) for index in indices]
    for index in _spread_instances(shortlist, count, rng):
        chosen += pool.plan(shortlist[index][0], [shortlist[index][1]], 1)
    return chosen


def _spread_instances(
    shortlist: Sequence[tuple[Problem, Candidate]], count: int, rng: np.random.Generator
) -> list[int]:
    rows = [
        {
            **candidate.config.axes,
            **{f"@{name}": size for name, size in problem.shape._asdict().items()},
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
        heaviest = heapq.nlargest(count - len(fixed), weights, lambda p: weights[p] * p.flops)
        for problem, picks in predictor.current_picks(heaviest).items():
            chosen += pool.plan(problem, pool.runnable(problem, picks), count - len(chosen))
    return chosen


def guided(
    pool: CandidatePool, count: int, predictor: Predictor, rng: np.random.Generator
) -> list[Instance]:
    """Plan up to `count` untimed instances that are likeliest to beat their problem's best.

    There are fewer if no model is trained yet, or if too little is left to time.
    """
    weights = pool.space.for_training
    untimed: dict[Problem, list[Candidate]] = {}
    for problem in drawn_by_weight(weights, rng):
        if len(untimed) >= math.ceil(count / _GUIDED_PER_PROBLEM):
            break
        if candidates := without_vendors(pool.available(problem)):
            untimed[problem] = candidates
    if not untimed:
        return []
    compared = [[*new, *_already_timed(pool, problem, new)] for problem, new in untimed.items()]
    predicted = predictor.predict(list(untimed), compared)

    shares = _share_weights(untimed, weights)
    priorities = [
        (shares[problem] * chance, problem, candidate)
        for problem, candidates, times in zip(untimed, compared, predicted, strict=True)
        for candidate, chance in _win_chances(candidates, times, len(untimed[problem]), count)
    ]
    chosen: list[Instance] = []
    for _, problem, candidate in sorted(priorities, key=lambda entry: -entry[0]):
        if len(chosen) == count:
            break
        chosen += pool.plan(problem, [candidate], 1)
    return chosen


def _already_timed(
    pool: CandidatePool, problem: Problem, untimed: Sequence[Candidate]
) -> list[Candidate]:
    keys = {candidate.key for candidate in untimed}
    return [
        candidate
        for candidate in without_vendors(pool.space.candidates(problem))
        if candidate.key not in keys and pool.build_cap.is_admitted(problem.variant, candidate)
    ]


def _win_chances(
    candidates: Sequence[Candidate], times: Sequence[float], untimed_count: int, limit: int
) -> Iterator[tuple[Candidate, float]]:
    """Yield the best untimed candidates, each with its chance of being its family's fastest.

    The first `untimed_count` candidates are the untimed ones.
    """
    to_beat: dict[str, float] = {}
    for candidate, time in zip(candidates[untimed_count:], times[untimed_count:], strict=True):
        to_beat[candidate.family] = min(time, to_beat.get(candidate.family, math.inf))
    expected = {candidate.key: time for candidate, time in zip(candidates, times, strict=True)}
    ranked = most_promising(candidates[:untimed_count], times[:untimed_count])
    for rank, candidate in enumerate(ranked[:limit], 1):
        ratio = expected[candidate.key] / to_beat.get(candidate.family, math.inf)
        # Divide by the rank: it must also beat the untimed candidates that are predicted faster.
        yield candidate, 1 / (1 + min(ratio, 1e3) ** (1 / _MODEL_ERROR)) / rank


def audit_budget(share: int) -> int:
    """Return a tenth of an op's share, or more if that would be too few to score a policy."""
    for_first_score = min(_MIN_AUDIT_WIDTH * _MIN_AUDIT_PROBLEMS, math.ceil(0.6 * share))
    return max(round(_AUDIT_SHARE * share), for_first_score)


def audit(
    pool: CandidatePool, count: int, predictor: Predictor, rng: np.random.Generator
) -> list[Instance]:
    """Plan up to `count` instances of held-out problems: many configs each, and every pick."""
    problems = list(drawn_by_weight(pool.space.for_audit, rng))
    chosen: list[Instance] = []
    # Problems that were audited earlier can be scored again only if their new picks are timed.
    audited = list(filter(pool.history.count, problems))
    for problem, new in predictor.picks_to_score(audited).items():
        chosen += pool.plan(problem, _untimed_picks(pool, problem, new), count // 2 - len(chosen))

    even_width = (count - len(chosen)) // _MIN_AUDIT_PROBLEMS
    width = min(max(even_width, _MIN_AUDIT_WIDTH), _MAX_AUDIT_WIDTH)
    least_timed = sorted(filter(pool.available, problems), key=pool.history.count)
    shortlist = least_timed[: 3 * math.ceil(count / width)]
    picks = predictor.picks_to_score(shortlist)
    # Prefer problems with picks: one whose variant has no policy yet cannot be scored.
    for problem in sorted(shortlist, key=lambda problem: problem not in picks):
        if room := min(width, count - len(chosen)):
            chosen += _audit_problem(pool, problem, picks.get(problem, ()), room, predictor, rng)
    return chosen


def _untimed_picks(
    pool: CandidatePool, problem: Problem, picks: Sequence[Candidate]
) -> list[Candidate]:
    timed = pool.history.last_timed(problem)
    return [pick for pick in pool.runnable(problem, picks) if pick.key not in timed]


def _audit_problem(
    pool: CandidatePool,
    problem: Problem,
    picks: Sequence[Candidate],
    count: int,
    predictor: Predictor,
    rng: np.random.Generator,
) -> list[Instance]:
    """Plan the picks and the vendor; of the rest, half by the model and half by space-filling."""
    vendors = [candidate for candidate in pool.available(problem) if is_vendor(candidate.family)]
    chosen = pool.plan(problem, [*_untimed_picks(pool, problem, picks), *vendors], count)
    candidates = without_vendors(pool.available(problem))
    [times] = predictor.predict([problem], [candidates])
    chosen += pool.plan(problem, most_promising(candidates, times), (count - len(chosen) + 1) // 2)
    rest = pool.available(problem)
    room = count - len(chosen)
    indices = _spread_instances([(problem, candidate) for candidate in rest], room, rng)
    return chosen + pool.plan(problem, (rest[index] for index in indices), room)
