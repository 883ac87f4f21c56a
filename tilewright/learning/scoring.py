"""Efficiency: the best measured time of a problem over the measured time of a pick."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.policy.policy_set import MIN_SCORED_PROBLEMS, Score

LEAST_CANDIDATES = 12  # with fewer, the best that was timed says little of the best there is

Measured = Mapping[Config, float]


def measured_by_problem(audit: pl.DataFrame) -> dict[Problem, Measured]:
    """Each problem's timings at one version: times of two versions are not comparable."""
    newest = audit.filter(pl.col("age") == pl.col("age").min().over("problem"))
    return {
        parse_problem(key): dict(
            zip(map(parse_config, rows["config"]), rows["time_us"], strict=True)
        )
        for (key,), rows in newest.group_by("problem", maintain_order=True)
    }


def time_of(pick: Config, measured: Measured) -> float | None:
    """A split that was not timed takes the slower of its neighbours, if both are close by."""
    if pick in measured:
        return measured[pick]
    near = {c.split_k: time for c, time in measured.items() if c.kernel == pick.kernel}
    below = max((split for split in near if split < pick.split_k), default=0)
    above = min((split for split in near if split > pick.split_k), default=0)
    return max(near[below], near[above]) if 0 < above <= 2 * below else None


def score(
    picks: Mapping[Problem, Config], audit: Mapping[Problem, Measured], calls: Mapping[str, float]
) -> Score:
    times = {p: time_of(picks[p], measured) for p, measured in audit.items() if p in picks}
    return score_times(times, audit, calls)


def score_times(
    times: Mapping[Problem, float | None],
    audit: Mapping[Problem, Measured],
    calls: Mapping[str, float],
) -> Score:
    """A problem weighs its count in `calls`, or 1."""
    found = [
        (min(measured.values()) / time, calls.get(problem.key, 1.0), len(measured))
        for problem, measured in audit.items()
        if len(measured) >= LEAST_CANDIDATES and (time := times.get(problem))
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
