"""The audit round: problems that are never trained on, timed widely and with every pick."""

import math

import numpy as np

from tilewright.core.families import is_vendor
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.sampling.daily.candidate_pool import CandidatePool
from tilewright.sampling.daily.explore import spread_instances
from tilewright.sampling.daily.op_space import Candidate, drawn_by_weight, tunable
from tilewright.sampling.daily.predictor import Predictor, most_promising

_SHARE = 0.10
_NARROWEST, _WIDEST = 14, 24  # instances for one problem
_ENOUGH_PROBLEMS = 6  # for a first score


def audit_budget(share: int) -> int:
    """A tenth of an op's share; of a small one much more, or nothing could be scored."""
    return max(round(_SHARE * share), min(_NARROWEST * _ENOUGH_PROBLEMS, math.ceil(0.6 * share)))


def audit(
    stock: CandidatePool, count: int, advisor: Predictor, rng: np.random.Generator
) -> list[Instance]:
    problems = list(drawn_by_weight(stock.space.for_audit, rng))
    chosen = _new_picks(stock, list(filter(stock.history.count, problems)), count // 2, advisor)

    width = min(max((count - len(chosen)) // _ENOUGH_PROBLEMS, _NARROWEST), _WIDEST)
    least_known = sorted(filter(stock.open, problems), key=stock.history.count)
    shortlist = least_known[: 3 * math.ceil(count / width)]
    picks = advisor.picks_to_score(shortlist)
    # A problem whose dtype and layout have no policy yet could not be scored.
    for problem in sorted(shortlist, key=lambda problem: problem not in picks):
        if room := min(width, count - len(chosen)):
            chosen += _widely(stock, problem, list(picks.get(problem, ())), room, advisor, rng)
    return chosen


def _untimed(stock: CandidatePool, problem: Problem, picks: list[Candidate]) -> list[Candidate]:
    timed = stock.history.days(problem)
    return [pick for pick in stock.timeable(problem, picks) if pick.key not in timed]


def _new_picks(
    stock: CandidatePool, audited: list[Problem], count: int, advisor: Predictor
) -> list[Instance]:
    """Earlier audits keep counting only if the new policy's picks for them get timed too."""
    chosen: list[Instance] = []
    for problem, picks in advisor.picks_to_score(audited).items():
        chosen += stock.take(problem, _untimed(stock, problem, list(picks)), count - len(chosen))
    return chosen


def _widely(
    stock: CandidatePool,
    problem: Problem,
    picks: list[Candidate],
    count: int,
    advisor: Predictor,
    rng: np.random.Generator,
) -> list[Instance]:
    """The picks and the vendor; then half that the model favours, and half spread over the rest."""
    vendors = [choice for choice in stock.open(problem) if is_vendor(choice.family)]
    chosen = stock.take(problem, [*_untimed(stock, problem, picks), *vendors], count)
    choices = tunable(stock.open(problem))
    [times] = advisor.predict([problem], [choices])
    chosen += stock.take(problem, most_promising(choices, times), (count - len(chosen) + 1) // 2)
    rest = stock.open(problem)
    indices = spread_instances([(problem, choice) for choice in rest], count - len(chosen), rng)
    return chosen + stock.take(problem, (rest[index] for index in indices), count - len(chosen))
