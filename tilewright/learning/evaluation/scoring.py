"""Scores and compares picks. Efficiency is a problem's best measured time over the pick's time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.policy.policy_set import MIN_SCORED_PROBLEMS, Score

MIN_TIMED_CONFIGS = 12  # with fewer, the best timed config may be far from the true best

ConfigTimes = Mapping[Config, float]


_CONFIDENCE = 0.95
_MIN_GAIN = 0.002  # the timing noise of one instance, averaged over a few problems

Picks = Mapping[Problem, Config]


def times_by_problem(audit: pl.DataFrame) -> dict[Problem, ConfigTimes]:
    """Return each problem's timings at its newest version, since versions are not comparable."""
    newest = audit.filter(pl.col("age") == pl.col("age").min().over("problem"))
    return {
        parse_problem(key): dict(
            zip(map(parse_config, rows["config"]), rows["time_us"], strict=True)
        )
        for (key,), rows in newest.group_by("problem", maintain_order=True)
    }


def time_of_pick(pick: Config, measured: ConfigTimes) -> float | None:
    """Return the pick's measured time, or None if it is unknown.

    A split that was not timed takes the slower of its two neighbours, if they are within a factor
    of 2.
    """
    if pick in measured:
        return measured[pick]
    by_split = {c.split_k: time for c, time in measured.items() if c.kernel == pick.kernel}
    below = max((split for split in by_split if split < pick.split_k), default=0)
    above = min((split for split in by_split if split > pick.split_k), default=0)
    return max(by_split[below], by_split[above]) if 0 < above <= 2 * below else None


def score_picks(
    picks: Mapping[Problem, Config],
    audit: Mapping[Problem, ConfigTimes],
    call_counts: Mapping[str, float],
) -> Score:
    """Return the efficiency of the picks on the audit problems."""
    times = {p: time_of_pick(picks[p], measured) for p, measured in audit.items() if p in picks}
    return score_times(times, audit, call_counts)


def score_times(
    times: Mapping[Problem, float | None],
    audit: Mapping[Problem, ConfigTimes],
    call_counts: Mapping[str, float],
) -> Score:
    """Return the efficiency of these times, weighting each problem by its call count, or 1."""
    scored = [
        (min(measured.values()) / time, call_counts.get(problem.key, 1.0), len(measured))
        for problem, measured in audit.items()
        if len(measured) >= MIN_TIMED_CONFIGS and (time := times.get(problem))
    ]
    if len(scored) < MIN_SCORED_PROBLEMS:
        return Score(len(scored), len(audit) - len(scored))
    efficiencies, weights, candidates = np.array(scored).T
    p10 = np.quantile(efficiencies, 0.1, weights=weights, method="inverted_cdf")
    return Score(
        scored=len(scored),
        unscored=len(audit) - len(scored),
        median_candidates=int(np.median(candidates)),
        geomean=round(float(np.exp(np.average(np.log(efficiencies), weights=weights))), 4),
        p10=round(float(p10), 4),
        worst=round(float(efficiencies.min()), 4),
    )


@dataclass(frozen=True)
class PickComparison:
    """How much faster one set of picks is than a baseline's."""

    problems: int
    gain: float  # the mean of log(baseline time / time), weighted by call counts
    margin: float  # the one-sided confidence margin of `gain`
    time_saved: float  # as a share of the baseline's call-weighted time

    @property
    def is_better(self) -> bool:
        return self.gain > max(self.margin, _MIN_GAIN)

    def __str__(self) -> str:
        gain, margin = math.expm1(self.gain), math.expm1(self.margin)
        return f"{gain:+.1%} (noise {margin:.1%}) on {self.problems} audit problems"


def compare_picks(
    picks: Picks,
    baseline: Picks,
    audit: Mapping[Problem, ConfigTimes],
    call_counts: Mapping[str, float],
) -> PickComparison | None:
    """Compare picks by a paired t-test. Return None if too few problems have both timed."""
    from scipy.special import stdtrit  # Student's t quantile; SciPy is slow to import

    rows = [
        (pick_us, baseline_us, call_counts.get(problem.key, 1.0))
        for problem, measured in audit.items()
        if problem in picks and problem in baseline
        if (pick_us := time_of_pick(picks[problem], measured))
        if (baseline_us := time_of_pick(baseline[problem], measured))
    ]
    if len(rows) < MIN_SCORED_PROBLEMS:
        return None
    pick_times, baseline_times, weights = np.array(rows).T
    shares = weights / weights.sum()
    gains = np.log(baseline_times / pick_times)
    gain = float(shares @ gains)
    # Uneven weights reduce the effective sample size.
    freedom = max(1 / float(shares @ shares) - 1, 1.0)
    error = math.sqrt(float(shares @ (gains - gain) ** 2) / freedom)
    saved = 1 - float(weights @ pick_times / (weights @ baseline_times))
    return PickComparison(len(rows), gain, error * float(stdtrit(freedom, _CONFIDENCE)), saved)
