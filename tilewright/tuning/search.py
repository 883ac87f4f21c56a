"""Decides which configs to time at one size, in a few rounds.

The learner's model says where to start. Each time that is then measured corrects the estimates of
the configs near it, as in a Gaussian process, so that later rounds close in on this size's best.
"""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from tilewright.core.instances import Config
from tilewright.learning.timings import Floats

# The configs of each round: with nothing known, at the first few sizes, and from then on.
_FIRST_ROUNDS, _EARLY_ROUNDS, _LATER_ROUNDS = (16, 16, 16), (16, 8, 8), (8, 6, 6)
_EARLY_SIZES = 5
_MAX_EXTRA_ROUNDS, _WORTHWHILE_GAIN = 5, 0.01  # one follows if the last two rounds gained so much
_MAX_CANDIDATES = 1024  # the most promising; the covariance is of this size squared
_UNLIKE_CONFIGS = 2

# All in log time. `_DOUBT` is how far a config's time may be from its estimate.
_DOUBT, _DOUBT_WITH_NO_MODEL, _LEVEL_DOUBT, _NOISE = 0.15, 0.5, 2.0, 0.02
_HOPELESS = math.log(2)  # any config this much slower than the best is as bad as any other
_MODEL_WEIGHT = 0.5
_REACH = 8.0  # in levels of an axis: how far one config's surprise carries


def round_sizes(candidates: int, known_sizes: int, *, has_guesses: bool) -> tuple[int, ...]:
    """Return how many configs each round times, given how many sizes have been tuned."""
    if known_sizes >= _EARLY_SIZES or has_guesses:
        rounds = _LATER_ROUNDS
    else:
        rounds = _EARLY_ROUNDS if known_sizes else _FIRST_ROUNDS
    if known_sizes or has_guesses:  # a shortlist is at most half of a list that is not tiny
        share = min(1, max(candidates / 2, _LATER_ROUNDS[0]) / sum(rounds))
        return tuple(max(1, round(count * share)) for count in rounds)
    return rounds


class ConfigSearch:
    """The estimates of the candidates' log times at one size."""

    def __init__(self, candidates: Sequence[Config], predicted_us: Sequence[float] | None) -> None:
        logs = np.log(predicted_us) if predicted_us else np.zeros(len(candidates))
        shuffled = np.random.default_rng(0).permutation(len(logs))
        kept = np.sort(shuffled[np.argsort(logs[shuffled], kind="stable")[:_MAX_CANDIDATES]])
        self._configs = [candidates[index] for index in kept]
        self._positions = {config: position for position, config in enumerate(self._configs)}
        self._mean = _MODEL_WEIGHT * np.minimum(logs[kept] - logs.min(), _HOPELESS)
        self._distances = _distances(self._configs)
        doubt = _DOUBT if predicted_us else _DOUBT_WITH_NO_MODEL
        self._covariance = doubt**2 * np.exp(-self._distances / _REACH) + _LEVEL_DOUBT**2
        self._is_open = np.ones(len(kept), bool)
        self._pending: list[tuple[int, Floats]] = []
        self._best = math.inf

    def run(
        self,
        rounds: Sequence[int],
        first: Sequence[Config],
        time: Callable[[list[Config]], Sequence[float]],
    ) -> None:
        """Time each round's configs, starting with `first`.

        More rounds follow until some config has worked, and while they keep finding faster ones.
        """
        bests: list[float] = []
        while self._is_open.any():
            if len(bests) >= len(rounds) and self._best < math.inf:
                gain = bests[-3:][0] - self._best
                if gain < _WORTHWHILE_GAIN or len(bests) >= len(rounds) + _MAX_EXTRA_ROUNDS:
                    return
            count = rounds[min(len(bests), len(rounds) - 1)]
            self.observe(time(self.propose(count, first)))
            bests.append(self._best)

    def propose(self, count: int, first: Sequence[Config] = ()) -> list[Config]:
        """Return the configs that could best be the fastest, each unlike those before it."""
        wanted = (self._positions[config] for config in first if config in self._positions)
        for _ in range(min(count, self._is_open.sum())):
            position = next((index for index in wanted if self._is_open[index]), None)
            if position is None:
                hope = self._mean - np.sqrt(np.maximum(self._covariance.diagonal(), 0))
                position = int(np.where(self._is_open, hope, np.inf).argmin())
            row = self._covariance[position].copy()
            gain = row / (row[position] + _NOISE**2)
            self._covariance -= np.outer(gain, row)
            self._is_open[position] = False
            self._pending.append((position, gain))
        return [self._configs[position] for position, _ in self._pending]

    def observe(self, times_us: Sequence[float]) -> None:
        """Take the times of the configs that were last proposed. A failure's is infinite."""
        logs = np.log(times_us)
        self._best = min(self._best, logs.min())
        for (position, gain), log_time in zip(self._pending, logs, strict=True):
            if self._best < math.inf:
                self._mean += gain * (min(log_time, self._best + _HOPELESS) - self._mean[position])
        self._pending.clear()

    def most_unlike(self, configs: Collection[Config], among: Collection[Config]) -> list[Config]:
        """Return the few of `among` that are farthest from all of `configs`."""
        rows = [self._positions[config] for config in configs if config in self._positions]
        gaps = self._distances[rows].min(axis=0, initial=math.inf)
        farthest = (self._configs[index] for index in np.argsort(-gaps) if gaps[index])
        return [config for config in farthest if config in among][:_UNLIKE_CONFIGS]


def _distances(configs: Sequence[Config]) -> Floats:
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
