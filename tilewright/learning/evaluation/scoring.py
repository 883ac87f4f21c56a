"""Efficiency: the best measured time of a problem over the measured time of a pick."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import stats

from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.policy.policy_set import MIN_SCORED_PROBLEMS, Score

MIN_TIMED_CONFIGS = 12  # with fewer, the best that was timed says little of the best there is

ConfigTimes = Mapping[Config, float]


def times_by_problem(audit: pl.DataFrame) -> dict[Problem, ConfigTimes]:
    """Each problem's timings at one version: times of two versions are not comparable."""
    newest = audit.filter(pl.col("age") == pl.col("age").min().over("problem"))
    return {
        parse_problem(key): dict(
            zip(map(parse_config, rows["config"]), rows["time_us"], strict=True)
        )
        for (key,), rows in newest.group_by("problem", maintain_order=True)
    }


def time_of_pick(pick: Config, measured: ConfigTimes) -> float | None:
    """A split that was not timed takes the slower of its neighbours, if both are close by."""
    if pick in measured:
        return measured[pick]
    near = {c.split_k: time for c, time in measured.items() if c.kernel == pick.kernel}
    below = max((split for split in near if split < pick.split_k), default=0)
    above = min((split for split in near if split > pick.split_k), default=0)
    return max(near[below], near[above]) if 0 < above <= 2 * below else None


def score_picks(
    picks: Mapping[Problem, Config],
    audit: Mapping[Problem, ConfigTimes],
    calls: Mapping[str, float],
) -> Score:
    times = {p: time_of_pick(picks[p], measured) for p, measured in audit.items() if p in picks}
    return score_times(times, audit, calls)


def score_times(
    times: Mapping[Problem, float | None],
    audit: Mapping[Problem, ConfigTimes],
    calls: Mapping[str, float],
) -> Score:
    """A problem weighs its count in `calls`, or 1."""
    found = [
        (min(measured.values()) / time, calls.get(problem.key, 1.0), len(measured))
        for problem, measured in audit.items()
        if len(measured) >= MIN_TIMED_CONFIGS and (time := times.get(problem))
    ]
    if len(found) < MIN_SCORED_PROBLEMS:
        return Score(len(found), len(audit) - len(found))
    efficiencies, weights, candidates = np.array(found).T
    p10 = np.quantile(efficiencies, 0.1, weights=weights, method="inverted_cdf")
    return Score(
        scored=len(found),
        unscored=len(audit) - len(found),
        median_candidates=int(np.median(candidates)),
        geomean=round(float(np.exp(np.average(np.log(efficiencies), weights=weights))), 4),
        p10=round(float(p10), 4),
        worst=round(float(efficiencies.min()), 4),
    )


# MERGED: Compares two sets of picks on the problems where both were timed.

_CONFIDENCE = 0.95
_MIN_GAIN = 0.002  # what two timings of one instance differ by, averaged over a few problems

Picks = Mapping[Problem, Config]


@dataclass(frozen=True)
class PickComparison:
    problems: int
    gain: float  # mean log of their time over ours, weighted by calls
    margin: float  # of that mean, one-sided
    time_saved: float  # share of their call-weighted time

    @property
    def is_better(self) -> bool:
        return self.gain > max(self.margin, _MIN_GAIN)

    def __str__(self) -> str:
        gain, margin = math.expm1(self.gain), math.expm1(self.margin)
        return f"{gain:+.1%} (noise {margin:.1%}) on {self.problems} audit problems"


def compare_picks(
    ours: Picks, theirs: Picks, audit: Mapping[Problem, ConfigTimes], calls: Mapping[str, float]
) -> PickComparison | None:
    """A paired t-test. None where too few problems have both picks timed."""
    rows = [
        (our_us, their_us, calls.get(problem.key, 1.0))
        for problem, measured in audit.items()
        if problem in ours and problem in theirs
        if (our_us := time_of_pick(ours[problem], measured))
        if (their_us := time_of_pick(theirs[problem], measured))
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
    return PickComparison(len(rows), gain, error * float(stats.t.ppf(_CONFIDENCE, freedom)), saved)
