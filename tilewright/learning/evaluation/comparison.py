"""Compares two sets of picks on the problems where both were timed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import stats

from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem
from tilewright.learning.scoring import Measured, time_of
from tilewright.policy.policy_set import MIN_SCORED_PROBLEMS

_CONFIDENCE = 0.95
_LEAST_GAIN = 0.002  # what two timings of one instance differ by, averaged over a few problems

Picks = Mapping[Problem, Config]


@dataclass(frozen=True)
class Comparison:
    problems: int
    gain: float  # mean log of their time over ours, weighted by calls
    margin: float  # of that mean, one-sided
    time_saved: float  # share of their call-weighted time

    @property
    def is_better(self) -> bool:
        return self.gain > max(self.margin, _LEAST_GAIN)

    def __str__(self) -> str:
        gain, margin = math.expm1(self.gain), math.expm1(self.margin)
        return f"{gain:+.1%} (noise {margin:.1%}) on {self.problems} audit problems"


def compare(
    ours: Picks, theirs: Picks, audit: Mapping[Problem, Measured], calls: Mapping[str, float]
) -> Comparison | None:
    """A paired t-test. None where too few problems have both picks timed."""
    rows = [
        (our_us, their_us, calls.get(problem.key, 1.0))
        for problem, measured in audit.items()
        if problem in ours and problem in theirs
        if (our_us := time_of(ours[problem], measured))
        if (their_us := time_of(theirs[problem], measured))
    ]
    if len(rows) < MIN_SCORED_PROBLEMS:
        return None
    our_times, their_times, weights = np.array(rows).T
    shares = weights / weights.sum()
    gains = np.log(their_times / our_times)
    gain = float(shares @ gains)
    # Uneven weights leave fewer problems that count.
    freedom = max(1 / float(shares @ shares) - 1, 1.0)
    error = math.sqrt(float(shares @ (gains - gain) ** 2) / freedom)
    saved = 1 - float(weights @ our_times / (weights @ their_times))
    return Comparison(len(rows), gain, error * float(stats.t.ppf(_CONFIDENCE, freedom)), saved)
