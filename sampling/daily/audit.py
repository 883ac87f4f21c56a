"""Chooses the audit: many configs of a few held-out problems, on which picks are then scored."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.sampling.daily.candidate_pool import CandidatePool
from tilewright.sampling.daily.explore import spread_instances
from tilewright.sampling.daily.op_space import Candidate, drawn_by_weight
from tilewright.sampling.daily.predictor import Predictor, most_promising

_AUDIT_SHARE = 0.10
_MIN_AUDIT_WIDTH, _MAX_AUDIT_WIDTH = 14, 24  # instances per problem
_MIN_AUDIT_PROBLEMS = 6  # needed for a first score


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
    """Plan the picks and baselines; of the rest, half by the model and half by space-filling."""
    chosen = pool.plan(problem, _untimed_picks(pool, problem, picks), count)
    chosen += pool.plan_baselines(problem, pool.space.baselines(problem), count - len(chosen))
    candidates = pool.available(problem)
    promising = most_promising(candidates, predictor.predict([problem], [candidates])[0])
    chosen += pool.plan(problem, promising, (count - len(chosen) + 1) // 2)
    rest = pool.available(problem)
    room = count - len(chosen)
    indices = spread_instances([(problem, candidate) for candidate in rest], room, rng)
    return chosen + pool.plan(problem, (rest[index] for index in indices), room)
