"""Decides which configs to time at one size, in a few rounds.

The learner's model says where to start. Each time that is then measured corrects the estimates of
the configs near it, as in a Gaussian process, so that later rounds close in on this size's best.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.core.instances import Config
from tilewright.learning.timings import Floats

# The configs of each round: with nothing known, at the first few sizes, and from then on.
_FIRST_ROUNDS, _EARLY_ROUNDS, _LATER_ROUNDS = (24, 12, 12), (16, 8, 8), (8, 6, 6)
_EARLY_SIZES = 5
_MIN_FIRST, _MIN_LATER = 24, 8  # a list of up to so many configs is timed whole
# A round that compiles takes a second whether it has few configs or this many.
_COMPILING_ROUND = 12
# An extra round follows if the last two gained the first of these in log time. After a round that
# compiled, that one must have gained the second.
_MAX_EXTRA_ROUNDS, _WORTHWHILE_GAIN, _GAIN_WORTH_COMPILING = 5, 0.01, 0.1
_MAX_CANDIDATES = 1024  # the most promising; the covariance is of this size squared
_UNLIKE_CONFIGS = 2

# All in log time. `_DOUBT` is how far a config's time may be from its estimate.
_DOUBT, _DOUBT_WITH_NO_MODEL, _LEVEL_DOUBT, _NOISE = 0.15, 0.5, 2.0, 0.02
_HOPELESS = math.log(2)  # any config this much slower than the best is as bad as any other
_MODEL_WEIGHT = 0.5
_REACH = 8.0  # in levels of an axis: how far one config's surprise carries


class RoundResult(NamedTuple):
    times_us: Mapping[Config, float]  # infinite for a failure
    has_compiled: bool = False


# Times configs. Unless the round is the last, it may leave some that are compiling for the next.
TimeRound = Callable[[list[Config], bool], RoundResult]


def round_sizes(candidates: int, known_sizes: int, *, has_guesses: bool) -> tuple[int, ...]:
    """Return how many configs each round times: in all, about half of a long list at most."""
    if known_sizes >= _EARLY_SIZES or has_guesses:
        rounds, least = _LATER_ROUNDS, _MIN_LATER
    else:
        rounds, least = (_EARLY_ROUNDS, _MIN_LATER) if known_sizes else (_FIRST_ROUNDS, _MIN_FIRST)
    share = min(1, max(candidates / 2, least) / sum(rounds))
    return tuple(max(1, math.ceil(count * share)) for count in rounds)


class ConfigSearch:
    """The estimates of the candidates' log times at one size."""

    def __init__(self, candidates: Sequence[Config], predicted_us: Sequence[float] | None) -> None:
        logs = np.log(predicted_us) if predicted_us else np.zeros(len(candidates))
        shuffled = np.random.default_rng(0).permutation(len(logs))
        kept = np.sort(shuffled[np.argsort(logs[shuffled], kind="stable")[:_MAX_CANDIDATES]])
        self._configs = [candidates[index] for index in kept]
        self._positions = {config: position for position, config in enumerate(self._configs)}
        self._mean = _MODEL_WEIGHT * np.minimum(logs[kept] - logs.min(), _HOPELESS)
        self._distances = _distances(tuple(self._configs))
        doubt = _DOUBT if predicted_us else _DOUBT_WITH_NO_MODEL
        self._covariance = doubt**2 * np.exp(-self._distances / _REACH) + _LEVEL_DOUBT**2
        self._prior = self._mean, self._covariance.copy()
        self._is_open = np.ones(len(kept), bool)
        self._logs: dict[int, float] = {}  # of the measured times, by position
        self._best = math.inf

    def run(self, rounds: Sequence[int], first: Sequence[Config], time: TimeRound) -> None:
        """Time each round's configs, starting with `first`.

        More rounds follow until some config has worked, and while they keep finding faster ones.
        """
        bests, waiting, has_compiled = list[float](), list[Config](), False
        while waiting or self._is_open.any():
            if len(self._logs) >= sum(rounds) and self._is_done(bests, len(rounds), has_compiled):
                return
            count = rounds[min(len(bests), len(rounds) - 1)]
            count = max(count, _COMPILING_ROUND) if has_compiled else count
            batch = waiting + self.propose(count, first)
            is_last = len(self._logs) + len(batch) >= min(sum(rounds), len(self._configs))
            times_us, has_compiled = time(batch, is_last)
            waiting = [config for config in batch if config not in times_us]
            self.observe(times_us)
            bests.append(self._best)

    def _is_done(self, bests: Sequence[float], planned: int, has_compiled: bool) -> bool:
        if self._best == math.inf:
            return False
        if len(bests) >= planned + _MAX_EXTRA_ROUNDS:
            return True
        if has_compiled:
            return bests[-2:][0] - self._best < _GAIN_WORTH_COMPILING
        return bests[-3:][0] - self._best < _WORTHWHILE_GAIN

    def propose(self, count: int, first: Sequence[Config] = ()) -> list[Config]:
        """Return the configs that could best be the fastest, each unlike those before it."""
        wanted = (self._positions[config] for config in first if config in self._positions)
        proposed = []
        for _ in range(min(count, self._is_open.sum())):
            position = next((index for index in wanted if self._is_open[index]), None)
            if position is None:
                hope = self._mean - np.sqrt(np.maximum(self._covariance.diagonal(), 0))
                position = int(np.where(self._is_open, hope, np.inf).argmin())
            row = self._covariance[position].copy()
            self._covariance -= np.outer(row / (row[position] + _NOISE**2), row)
            self._is_open[position] = False
            proposed.append(self._configs[position])
        return proposed

    def observe(self, times_us: Mapping[Config, float]) -> None:
        """Take the times of configs that were proposed. A failure's is infinite."""
        self._logs |= {self._positions[config]: math.log(us) for config, us in times_us.items()}
        self._best = min(self._logs.values(), default=math.inf)
        if self._best < math.inf:
            (mean, covariance), timed = self._prior, list(self._logs)
            surprises = np.minimum([*self._logs.values()], self._best + _HOPELESS) - mean[timed]
            among = covariance[np.ix_(timed, timed)] + _NOISE**2 * np.eye(len(timed))
            self._mean = mean + covariance[:, timed] @ np.linalg.solve(among, surprises)

    def most_unlike(self, configs: Collection[Config], among: Collection[Config]) -> list[Config]:
        """Return the few of `among` that are farthest from all of `configs`."""
        rows = [self._positions[config] for config in configs if config in self._positions]
        gaps = self._distances[rows].min(axis=0, initial=math.inf)
        farthest = (self._configs[index] for index in np.argsort(-gaps) if gaps[index])
        return [config for config in farthest if config in among][:_UNLIKE_CONFIGS]


@lru_cache(maxsize=4)
def _distances(configs: tuple[Config, ...]) -> Floats:
    """Return how far apart each two configs are. Neighbouring levels of an axis are 1 apart."""
    squares = np.zeros((len(configs), len(configs)))
    for axis in sorted({name for config in configs for name in config.axes}):
        values = [config.axes.get(axis) for config in configs]
        if all(isinstance(value, int | float) for value in values):
            levels = np.unique(np.array(values, float), return_inverse=True)[1]
            squares += np.square(levels[:, None] - levels)
        else:
            labels = np.unique([repr(value) for value in values], return_inverse=True)[1]
            squares += labels[:, None] != labels
    return np.sqrt(squares)
