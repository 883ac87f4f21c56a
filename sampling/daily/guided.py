"""Chooses the instances that a model thinks likeliest to beat the best that has been timed."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.sampling.daily.candidate_pool import CandidatePool
from tilewright.sampling.daily.explore import share_weights
from tilewright.sampling.daily.op_space import Candidate, drawn_by_weight
from tilewright.sampling.daily.predictor import Prediction, Predictor, by_family

_GUIDED_PER_PROBLEM = 3  # on average
_MODEL_ERROR = 0.08  # the model's assumed error, in log time
_PRIOR_ERROR = 0.06  # likewise


def guided(
    pool: CandidatePool, count: int, predictor: Predictor, rng: np.random.Generator, is_warm: bool
) -> list[Instance]:
    """Plan up to `count` untimed instances that are likeliest to beat their problem's best.

    There are fewer if no model is trained yet, or if too little is left to time. A model that
    `is_warm` began from a prior, and would never try what that wrongly rules out. Its predictions
    are therefore blurred a little.
    """
    weights = pool.space.for_training
    untimed: dict[Problem, list[Candidate]] = {}
    for problem in drawn_by_weight(weights, rng):
        if len(untimed) >= math.ceil(count / _GUIDED_PER_PROBLEM):
            break
        if candidates := _with_choice(pool.available(problem)):
            untimed[problem] = candidates
    if not untimed:
        return []
    compared = [[*new, *_already_timed(pool, problem)] for problem, new in untimed.items()]
    predictions = predictor.predict(list(untimed), compared)
    if is_warm:
        predictions = [row * rng.lognormal(0, _PRIOR_ERROR, len(row)) for row in predictions]

    shares = share_weights(untimed, weights)
    priorities = [
        (shares[problem] * priority, problem, candidate)
        for problem, candidates, prediction in zip(untimed, compared, predictions, strict=True)
        for candidate, priority in _priorities(candidates, prediction, len(untimed[problem]), count)
    ]
    chosen: list[Instance] = []
    baselines = {problem: _with_choice(pool.space.baselines(problem)) for problem in untimed}
    for _, problem, candidate in sorted(priorities, key=lambda entry: -entry[0]):
        if len(chosen) == count:
            break
        if missing := baselines.pop(problem, None):
            chosen += pool.plan_baselines(problem, missing, count - len(chosen))
        chosen += pool.plan(problem, [candidate], count - len(chosen))
    return chosen


def _with_choice(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Leave out the families that have nothing to choose, since no model can learn from them."""
    return [candidate for candidate in candidates if candidate.config.items]


def _already_timed(pool: CandidatePool, problem: Problem) -> list[Candidate]:
    timed = pool.history.passed(problem)
    return [c for c in pool.space.candidates(problem) if c.key in timed] if timed else []


def _priorities(
    candidates: Sequence[Candidate], prediction: Prediction, untimed_count: int, limit: int
) -> Iterator[tuple[Candidate, float]]:
    """Yield each family's best untimed candidates, which come first, with their priorities."""
    log_times = np.log(prediction)
    for positions in by_family(candidates).values():
        known = positions[np.isfinite(log_times[positions])]
        untimed, timed = known[known < untimed_count], known[known >= untimed_count]
        if not len(untimed):
            continue
        to_beat = log_times[timed].min(initial=np.inf)
        order, values = _ranked(log_times[untimed], to_beat)
        for index, value in zip(untimed[order[:limit]].tolist(), values.tolist(), strict=False):
            yield candidates[index], value


def _ranked(
    log_times: NDArray[np.float64], to_beat: float
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the order in which to time a problem's candidates, and their chances of winning."""
    order = np.argsort(log_times, kind="stable")
    chances = 1 / (1 + np.exp(np.minimum((log_times[order] - to_beat) / _MODEL_ERROR, 100)))
    # Divide by the rank: it must also beat the untimed candidates that are predicted faster.
    return order, chances / np.arange(1, len(order) + 1)
