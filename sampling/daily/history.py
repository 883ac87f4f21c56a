"""Tells the sampler what has been timed before, and which configs are likely to fail again."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem, Variant

_CandidateKey = tuple[str, str]  # a family, and a config's key
_FULL_ALIGNMENT = 16  # compilers specialise no further


class Trial(NamedTuple):
    """The last attempt to time an instance."""

    problem: str
    family: str
    config: str
    day: int  # any number that grows with the date
    failed: bool  # whether it gave no time


class TimingHistory:
    """Tells when each instance was last tried, and how that went.

    A year has millions of trials, so `trials_of` is asked only for the problems that are drawn.
    `counts` has the number of trials of each problem. `of_failing_configs` has all the trials of
    each config that has failed anywhere.
    """

    def __init__(
        self,
        counts: Mapping[str, int] | None = None,
        trials_of: Callable[[str], Iterable[Trial]] = lambda _: (),
        of_failing_configs: Iterable[Trial] = (),
    ) -> None:
        self._counts, self._trials_of = counts or {}, trials_of
        self._failure_bounds = _failure_bounds(of_failing_configs)

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> Self:
        by_problem = defaultdict(list)
        for trial in trials:
            by_problem[trial.problem].append(trial)
        counts = {problem: len(found) for problem, found in by_problem.items()}
        failing = {(trial.family, trial.config) for trial in trials if trial.failed}
        of_failing_configs = (trial for trial in trials if (trial.family, trial.config) in failing)
        return cls(counts, by_problem.__getitem__, of_failing_configs)

    def count(self, problem: Problem) -> int:
        """Return how many instances of the problem have been tried."""
        return self._counts.get(problem.key, 0) if self._counts else 0

    def last_timed(self, problem: Problem) -> dict[_CandidateKey, int]:
        """Return the day on which each (family, config) of a problem was last tried."""
        return {(trial.family, trial.config): trial.day for trial in self._trials(problem)}

    def passed(self, problem: Problem) -> set[_CandidateKey]:
        """Return each (family, config) that has a time for this problem."""
        return {(trial.family, trial.config) for trial in self._trials(problem) if not trial.failed}

    def likely_failures(self, problem: Problem) -> set[_CandidateKey]:
        """Return each (family, config) that has failed for sizes like this problem's."""
        if not (by_candidate := self._failure_bounds.get(problem.variant)):
            return set()
        demands = _demands(problem)
        return {
            key
            for key, bounds in by_candidate.items()
            if bounds and all(demands[index] >= low for index, low in bounds)
        }

    def _trials(self, problem: Problem) -> Iterable[Trial]:
        return self._trials_of(problem.key) if self.count(problem) else ()


def _demands(problem: Problem) -> list[int]:
    """Return what can make a config fail as it grows: each size, and each lack of alignment."""
    return [*problem.sizes, *(-min(size & -size, _FULL_ALIGNMENT) for size in problem.sizes)]


def _failure_bounds(
    trials: Iterable[Trial],
) -> dict[Variant, dict[_CandidateKey, list[tuple[int, int]]]]:
    """Return, for each config, the demands that could explain all of its failures.

    A demand could do so if it was higher in every failure than in any success. It is given by its
    index, with the lowest value that failed. Each new trial rules out or widens some of them.
    """
    outcomes: dict[tuple[Variant, _CandidateKey], tuple[list[list[int]], ...]] = {}
    for trial in trials:
        problem = parse_problem(trial.problem)
        key = (problem.variant, (trial.family, trial.config))
        outcomes.setdefault(key, ([], []))[trial.failed].append(_demands(problem))
    bounds: dict[Variant, dict[_CandidateKey, list[tuple[int, int]]]] = defaultdict(dict)
    for (variant, candidate), (passed, failed) in outcomes.items():
        if failed:
            bounds[variant][candidate] = [
                (index, low)
                for index, low in enumerate(map(min, zip(*failed, strict=True)))
                if all(demands[index] < low for demands in passed)
            ]
    return bounds
