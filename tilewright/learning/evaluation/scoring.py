"""Scores and compares picks. Efficiency is a problem's best measured time over the pick's time.

Scoring needs only NumPy, so that it also runs in a user's own process.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np

from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.policy.policy_set import MIN_SCORED_PROBLEMS, Score

if TYPE_CHECKING:
    import polars as pl

MIN_TIMED_CONFIGS = 12  # with fewer, the best timed config may be far from the true best

_MOST_CONFIGS = 0.75  # of a small family's; not all, since some may not run at a problem's sizes
_CONFIDENCE = 0.95
_MIN_GAIN = 0.002  # the timing noise of one instance, averaged over a few problems

_NO_COUNTS: Mapping[str, float] = MappingProxyType({})

ConfigTimes = Mapping[Config, float]
Picks = Mapping[Problem, Config]


def widely_timed(config_count: int) -> int:
    """Return how many of a family's configs a problem must have timed, to score a pick on it."""
    return min(MIN_TIMED_CONFIGS, max(2, math.ceil(_MOST_CONFIGS * config_count)))


def group_times(rows: Iterable[tuple[str, str, float]]) -> dict[Problem, ConfigTimes]:
    """Group rows of a problem's key, a config's key and microseconds by their problem."""
    grouped: dict[str, dict[Config, float]] = defaultdict(dict)
    for problem, config, time_us in rows:
        grouped[problem][parse_config(config)] = time_us
    return {parse_problem(problem): times for problem, times in grouped.items()}


def times_by_problem(rows: "pl.DataFrame") -> dict[Problem, ConfigTimes]:
    """Return each problem's timings at its newest version, since versions are not comparable."""
    import polars as pl

    newest = rows.filter(pl.col("age") == pl.col("age").min().over("problem"))
    return group_times(newest.select("problem", "config", "time_us").iter_rows())


def time_of_pick(problem: Problem, pick: Config, measured: ConfigTimes) -> float | None:
    """Return the pick's measured time, or None if it is unknown.

    A GEMM's split that was not timed takes the slower of its two neighbours, if they are within a
    factor of 2.
    """
    if pick in measured or not problem.variant.has_shape:
        return measured.get(pick)
    by_split = {c.split_k: time for c, time in measured.items() if c.kernel == pick.kernel}
    below = max((split for split in by_split if split < pick.split_k), default=0)
    above = min((split for split in by_split if split > pick.split_k), default=0)
    return max(by_split[below], by_split[above]) if 0 < above <= 2 * below else None


class AuditSet:
    """The timings of the audit problems. A problem may have several sweeps, which never mix.

    A sweep is its timings at one version by one method. `rows` has the columns problem, config,
    time_us, sweep (lower is preferred), and in_use (false once newer versions have replaced it).
    A sweep can score a pick if it has `wide` configs.
    """

    def __init__(self, rows: "pl.DataFrame", wide: int) -> None:
        self.wide = wide
        self.sweeps: dict[Problem, list[tuple[ConfigTimes, bool]]] = defaultdict(list)
        groups = rows.sort("sweep", maintain_order=True).group_by(
            "problem", "sweep", "in_use", maintain_order=True
        )
        for (key, _, in_use), group in groups:
            times = dict(zip(map(parse_config, group["config"]), group["time_us"], strict=True))
            self.sweeps[parse_problem(key)].append((times, in_use))

    def times_for(
        self, *pick_sets: Picks, min_configs: int | None = None, in_use_only: bool = False
    ) -> dict[Problem, ConfigTimes]:
        """Return, for each problem, its first sweep that has timed all its picks, or else any.

        Replaced versions count only while those in use can judge too few of the problems.
        """

        def judges(problem: Problem, times: ConfigTimes) -> bool:
            return len(times) >= (min_configs or self.wide) and all(
                problem in picks and time_of_pick(problem, picks[problem], times)
                for picks in pick_sets
            )

        def chosen(with_replaced: bool) -> dict[Problem, ConfigTimes]:
            return {
                problem: next((times for times in usable if judges(problem, times)), usable[0])
                for problem, sweeps in self.sweeps.items()
                if (usable := [times for times, in_use in sweeps if in_use or with_replaced])
            }

        current = chosen(with_replaced=False)
        judged = sum(judges(problem, times) for problem, times in current.items())
        wide = sum(len(times) >= self.wide for times in current.values())
        is_enough = judged >= max(MIN_SCORED_PROBLEMS, wide / 2)
        return current if is_enough or in_use_only else chosen(with_replaced=True)


def score_picks(
    picks: Mapping[Problem, Config],
    audit: Mapping[Problem, ConfigTimes],
    call_counts: Mapping[str, float] = _NO_COUNTS,
    wide: int | None = None,
) -> Score:
    """Return the efficiency of the picks on the audit problems."""
    times = {p: time_of_pick(p, picks[p], measured) for p, measured in audit.items() if p in picks}
    return score_times(times, audit, call_counts, wide)


def score_times(
    times: Mapping[Problem, float | None],
    audit: Mapping[Problem, ConfigTimes],
    call_counts: Mapping[str, float] = _NO_COUNTS,
    wide: int | None = None,
) -> Score:
    """Return the efficiency of these times, weighting each problem by its call count, or 1.

    A problem counts if it has `wide` configs timed. By default, that follows from how many
    configs the audit problems have between them.
    """
    wide = wide or widely_timed(len({config for times in audit.values() for config in times}))
    scored = [
        (min(measured.values()) / time, call_counts.get(problem.key, 1.0), len(measured))
        for problem, measured in audit.items()
        if len(measured) >= wide and (time := times.get(problem))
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
    rows = [
        (pick_us, baseline_us, call_counts.get(problem.key, 1.0))
        for problem, measured in audit.items()
        if problem in picks and problem in baseline
        if (pick_us := time_of_pick(problem, picks[problem], measured))
        if (baseline_us := time_of_pick(problem, baseline[problem], measured))
    ]
    return compare_times(rows)


def compare_times(rows: Sequence[tuple[float, float, float]]) -> PickComparison | None:
    """Do the test on each problem's time, baseline time and weight, if there are enough."""
    from scipy.special import stdtrit  # Student's t quantile; SciPy is slow to import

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
