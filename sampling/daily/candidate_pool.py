"""What is still open to choose today, for one op."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from tilewright.core.families import Family
from tilewright.core.instances import AxisValue, Instance
from tilewright.core.ops.base import Problem, Variant
from tilewright.sampling.daily.op_space import (
    Candidate,
    OpSearchSpace,
    Weights,
    by_variant,
    coordinates,
    new_seed,
)
from tilewright.sampling.space_filling import spread

# MERGED: What earlier days timed.

_COLUMNS = {"problem": pl.String, "family": pl.String, "config": pl.String, "date": pl.Date}


class TimingHistory:
    """Built on a frame of `problem, family, config, date`: when each instance was last timed.

    A year has millions of rows, so they become Python objects only for the problems asked about.
    """

    def __init__(self, rows: pl.DataFrame | None = None) -> None:
        rows = pl.DataFrame(schema=_COLUMNS) if rows is None else rows
        self._rows = rows.sort("problem").with_columns(pl.col("date").to_physical())
        runs = self._rows.group_by("problem", maintain_order=True).len()
        starts = runs["len"].cum_sum() - runs["len"]
        self._spans = dict(zip(runs["problem"], zip(starts, runs["len"], strict=True), strict=True))

    def count(self, problem: Problem) -> int:
        return self._spans.get(problem.key, (0, 0))[1] if self._spans else 0

    def days(self, problem: Problem) -> dict[tuple[str, str], int]:
        """The day number on which each of a problem's (family, config) pairs was last timed."""
        if not self.count(problem):
            return {}
        rows = self._rows.slice(*self._spans[problem.key])
        return dict(
            zip(zip(rows["family"], rows["config"], strict=True), rows["date"], strict=True)
        )


# MERGED: The cap on a day's builds. Compiling can cost more than timing, so configs are chosen first.

_PROBLEMS_ASKED = 8  # of each variant, to learn which kernels it has


class Build(NamedTuple):
    family: str
    variant: Variant
    axes: tuple[tuple[str, AxisValue], ...]


class BuildCap:
    """The builds that today's instances may use, for the families that have a cap."""

    def __init__(self, caps: Mapping[str, int], families: Mapping[str, Family]) -> None:
        self._axes = {
            family: names
            for family in caps
            if family in families
            and (names := {axis.name for axis in families[family].axes if axis.build_time})
        }
        self._caps = caps
        self._admitted: dict[str, set[Build]] = {family: set() for family in self._axes}

    def _build(self, variant: Variant, choice: Candidate) -> Build:
        names = self._axes[choice.family]
        return Build(choice.family, variant, tuple(i for i in choice.config.items if i[0] in names))

    def allows(self, variant: Variant, choice: Candidate) -> bool:
        admitted = self._admitted.get(choice.family)
        return admitted is None or self._build(variant, choice) in admitted

    def admit(self, variant: Variant, choice: Candidate) -> bool:
        """Whether the choice may be timed, adding its build if there is still room."""
        admitted = self._admitted.get(choice.family)
        if admitted is not None and len(admitted) < self._caps[choice.family]:
            admitted.add(self._build(variant, choice))
        return self.allows(variant, choice)

    def widen(
        self, share: float, space: OpSearchSpace, history: TimingHistory, rng: np.random.Generator
    ) -> None:
        """Admit well-spread builds up to a share of each cap, first those never timed."""
        if not self._axes:
            return
        on_offer: dict[Build, None] = {}
        timed = set()
        for weights in by_variant(space.weights).values():
            for problem in itertools.islice(weights, _PROBLEMS_ASKED):
                on_offer |= dict.fromkeys(self._builds(problem, list(space.candidates(problem))))
            for problem in filter(history.count, weights):
                days = history.days(problem)
                timed |= {
                    *self._builds(problem, [c for c in space.candidates(problem) if c.key in days])
                }
        for family, admitted in self._admitted.items():
            ours = [build for build in on_offer if build.family == family and build not in admitted]
            for builds in ([b for b in ours if b not in timed], [b for b in ours if b in timed]):
                room = max(1, round(share * self._caps[family])) - len(admitted)
                points = coordinates([{**dict(b.axes), "@": b.variant.name} for b in builds])
                admitted.update(builds[i] for i in spread(points, max(room, 0), new_seed(rng)))

    def _builds(self, problem: Problem, choices: list[Candidate]) -> list[Build]:
        variant = problem.variant
        return [self._build(variant, choice) for choice in choices if choice.family in self._axes]


class CandidatePool:
    def __init__(
        self,
        space: OpSearchSpace,
        history: TimingHistory,
        cap: BuildCap,
        planned: Iterable[Instance] = (),
    ) -> None:
        self.space, self.history, self.cap = space, history, cap
        self._planned: dict[Problem, set[tuple[str, str]]] = defaultdict(set)
        for instance in planned:
            choice = Candidate(instance.family, instance.config)
            cap.admit(instance.problem.variant, choice)
            self._planned[instance.problem].add(choice.key)

    def open(self, problem: Problem, repeats: bool = False) -> list[Candidate]:
        """Offers that are not planned today and were never timed.

        With `repeats`, those timed on other days too, the longest ago first.
        """
        if not (repeats or self.space.is_tunable) and self.history.count(problem):
            return []  # its one instance; this keeps a search of 150,000 FFTs quick
        days, variant = self.history.days(problem), problem.variant
        barred = self._planned.get(problem, set()) | (set() if repeats else days.keys())
        choices = [
            choice
            for choice in self.space.candidates(problem)
            if not (barred and choice.key in barred) and self.cap.allows(variant, choice)
        ]
        return sorted(choices, key=lambda c: days.get(c.key, 0)) if repeats and days else choices

    def capacity(self, weights: Weights, enough: int) -> int:
        """How many instances these problems still offer, counted no further than `enough`."""
        total = 0
        for problem in weights:
            if total >= enough:
                break
            total += len(self.open(problem, repeats=True))
        return min(total, enough)

    def take(self, problem: Problem, choices: Iterable[Candidate], most: int) -> list[Instance]:
        """Plan the first `most` of `choices` that are new today and within the cap on builds."""
        planned, taken = self._planned[problem], list[Instance]()
        for choice in choices:
            if len(taken) >= most:
                break
            if choice.key not in planned and self.cap.admit(problem.variant, choice):
                planned.add(choice.key)
                taken.append(Instance(problem, *choice))
        return taken

    def timeable(self, problem: Problem, picks: Iterable[Candidate]) -> list[Candidate]:
        """A pick may lie off the sampled levels. A device can time it; a recorded table cannot."""
        if not self.space.candidates_only:
            return [pick for pick in picks if self.space.is_runnable(problem, pick)]
        offered = set(self.space.candidates(problem))
        return [pick for pick in picks if pick in offered]
