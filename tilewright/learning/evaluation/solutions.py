"""Finds each problem's solution of hipBLASLt or cuBLASLt. It is picked for no other problem."""

from typing import NamedTuple

import polars as pl

from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.core.solutions import FIRST_CHOICE, beats_first_choice
from tilewright.learning.family_timings import FamilyTimings


class BestSolution(NamedTuple):
    config: Config  # FIRST_CHOICE, unless another beat it by more than noise
    time_us: float
    first_choice_us: float
    version: str


def best_solutions(timings: FamilyTimings) -> dict[Problem, BestSolution]:
    """Return the solution for each problem whose first choice was timed, at its newest version.

    Disturbed timings and those of a single sample prove nothing, so they play no part.
    """
    wrong = [config for _, config in timings.wrong]
    rows = pl.concat([timings.training, timings.audit])
    rows = rows.filter(pl.col("age") == pl.col("age").min().over("problem"), ~pl.col("disturbed"))
    first_choices = rows.filter(config=FIRST_CHOICE.key).select("problem", "time_us", "version")
    fastest = (
        rows.filter(
            (pl.col("timings") > 1) | (pl.col("samples") > 1), ~pl.col("config").is_in(wrong)
        )
        .sort("time_us", "config")
        .unique("problem", keep="first")
        .select("problem", "config", "time_us")
    )
    joined = first_choices.join(fastest, "problem", "left", maintain_order="left")
    best = {}
    for key, first_choice_us, version, config, time_us in joined.iter_rows():
        if not config or not beats_first_choice(time_us, first_choice_us):
            config, time_us = FIRST_CHOICE.key, first_choice_us
        best[parse_problem(key)] = BestSolution(
            parse_config(config), time_us, first_choice_us, version
        )
    return best
