"""Holds a table that timed every config of its problems, and scores picks against it."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from tilewright.core.families import is_vendor
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.core.targets import Target
from tilewright.formats.problems import ReadOptions
from tilewright.warehouse.loads import ImportOverrides, read_load

DATA = Path(__file__).with_name("data")

_COLUMNS = (
    *("target", "arch", "cu_count", "version", "op", "family", "problem", "config", "occupancy"),
    *("status", "time_us"),
)


class Efficiencies(NamedTuple):
    """Each method's efficiency on each of some problems."""

    policy: list[float]
    top_4: list[float]
    single_config: list[float]
    nearest_size: list[float]


class DenseTable:
    def __init__(self, rows: pl.DataFrame) -> None:
        self.rows = rows
        self.times_us: dict[Problem, dict[Config, float]] = {}
        timed = rows.filter(status="ok").select("problem", "config", "time_us")
        for problem, config, time_us in timed.iter_rows():
            self.times_us.setdefault(parse_problem(problem), {})[parse_config(config)] = time_us
        self._best_us = {problem: min(times.values()) for problem, times in self.times_us.items()}

    @classmethod
    def read(cls, path: Path, dims: str = "", target: Target | None = None) -> Self:
        options = ReadOptions(dims=tuple(filter(None, dims.split(","))))
        rows = read_load(path, ImportOverrides(target, defaults=options)).rows
        vendors = list(filter(is_vendor, rows["family"].unique()))
        rows = rows.filter(pl.col("quarantine_reason").is_null(), ~pl.col("family").is_in(vendors))
        return cls(rows.select(_COLUMNS).sort("problem", "config"))

    @property
    def problems(self) -> list[Problem]:
        return list(self.times_us)

    def folds(self, count: int) -> list[list[Problem]]:
        problems, order = self.problems, np.random.default_rng(1).permutation(len(self.times_us))
        return [[problems[i] for i in part] for part in np.array_split(order, count) if len(part)]

    def without(self, unseen: Collection[Problem]) -> pl.DataFrame:
        return self.rows.filter(~pl.col("problem").is_in([problem.key for problem in unseen]))

    def efficiency(self, problem: Problem, config: Config) -> float:
        """Return the best time over the config's. One that has no time counts as the slowest.

        A split that was not timed takes the slower of its timed neighbours. Past the largest, that
        one's time grows with the split.
        """
        times = self.times_us[problem]
        if config in times:
            return self._best_us[problem] / times[config]
        splits = {}
        if problem.variant.has_shape:
            splits = {c.split_k: us for c, us in times.items() if c.kernel == config.kernel}
        if not (below := max((split for split in splits if split < config.split_k), default=0)):
            return self._best_us[problem] / max(times.values())
        above = min((split for split in splits if split > config.split_k), default=0)
        time_us = (
            max(splits[below], splits[above]) if above else splits[below] * config.split_k / below
        )
        return self._best_us[problem] / time_us

    def score(
        self, problems: Sequence[Problem], ranked: Sequence[Sequence[Config]]
    ) -> Efficiencies:
        """Score each problem's ranked picks, and the simple rules on the same problems.

        For each problem, the rules know every timing of all the table's other problems.
        """
        found = [
            [self.efficiency(p, c) for c in row] for p, row in zip(problems, ranked, strict=True)
        ]
        return Efficiencies(
            [row[0] for row in found],
            [max(row) for row in found],
            [self.efficiency(problem, self._single_config(problem)) for problem in problems],
            [self.efficiency(problem, self._nearest_winner(problem)) for problem in problems],
        )

    @cached_property
    def _log_time_sums(self) -> dict[Config, float]:
        """The sum of the log times of each config that works on every problem."""
        first, *others = tables = list(self.times_us.values())
        usable = (config for config in first if all(config in times for times in others))
        return {config: sum(math.log(times[config]) for times in tables) for config in usable}

    def _single_config(self, problem: Problem) -> Config:
        sums, own = self._log_time_sums, self.times_us[problem]
        return min(sums, key=lambda config: sums[config] - math.log(own[config]))

    def _nearest_winner(self, problem: Problem) -> Config:
        """Return the nearest other problem's fastest config among those that work on this one."""
        logs = [math.log(size) for size in problem.sizes]
        others = (other for other in self.times_us if other != problem)
        nearest = min(others, key=lambda other: math.dist(logs, [*map(math.log, other.sizes)]))
        times = self.times_us[nearest]
        return min((c for c in times if c in self.times_us[problem]), key=times.__getitem__)
