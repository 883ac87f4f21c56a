"""Tracks which candidates are still available today, given the history and the cap on builds."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from tilewright.core.families import Family
from tilewright.core.instances import AxisValue, Instance
from tilewright.core.ops.base import Problem, Variant
from tilewright.sampling.daily.history import TimingHistory
from tilewright.sampling.daily.op_space import (
    Candidate,
    OpSearchSpace,
    Weights,
    by_variant,
    coordinates,
    new_seed,
)
from tilewright.sampling.space_filling import spread

_PROBLEMS_PER_VARIANT = 8  # whose candidates are listed, to learn which builds a variant has


class BuildKey(NamedTuple):
    family: str
    variant: Variant
    axes: tuple[tuple[str, AxisValue], ...]


class BuildCap:
    """Limits the builds that today's instances may use, for the families that have a cap.

    Compiling can cost more than timing, so builds are chosen before problems.
    """

    def __init__(self, caps: Mapping[str, int], families: Mapping[str, Family]) -> None:
        self._axes = {
            family: names
            for family in caps
            if family in families
            and (names := {axis.name for axis in families[family].axes if axis.build_time})
        }
        self._caps = caps
        self._admitted: dict[str, set[BuildKey]] = {family: set() for family in self._axes}

    def _build(self, variant: Variant, candidate: Candidate) -> BuildKey:
        names = self._axes[candidate.family]
        axes = tuple(item for item in candidate.config.items if item[0] in names)
        return BuildKey(candidate.family, variant, axes)

    def is_admitted(self, variant: Variant, candidate: Candidate) -> bool:
        admitted = self._admitted.get(candidate.family)
        return admitted is None or self._build(variant, candidate) in admitted

    def admit(self, variant: Variant, candidate: Candidate) -> bool:
        """Add the candidate's build if there is room, and return whether it may be timed."""
        admitted = self._admitted.get(candidate.family)
        if admitted is not None and len(admitted) < self._caps[candidate.family]:
            admitted.add(self._build(variant, candidate))
        return self.is_admitted(variant, candidate)

    def admit_spread(
        self, share: float, space: OpSearchSpace, history: TimingHistory, rng: np.random.Generator
    ) -> None:
        """Admit well-spread builds up to `share` of each cap, preferring those never timed."""
        if not self._axes:
            return
        possible: dict[BuildKey, None] = {}
        timed: set[BuildKey] = set()
        for weights in by_variant(space.weights).values():
            for problem in itertools.islice(weights, _PROBLEMS_PER_VARIANT):
                possible |= dict.fromkeys(self._builds(problem, space.candidates(problem)))
            for problem in filter(history.count, weights):
                last_timed = history.last_timed(problem)
                tried = (c for c in space.candidates(problem) if c.key in last_timed)
                timed.update(self._builds(problem, tried))
        for family, admitted in self._admitted.items():
            left_over = [key for key in possible if key.family == family and key not in admitted]
            for was_timed in (False, True):
                builds = [key for key in left_over if (key in timed) == was_timed]
                room = max(1, round(share * self._caps[family])) - len(admitted)
                points = coordinates([{**dict(key.axes), "@": key.variant.name} for key in builds])
                admitted.update(builds[i] for i in spread(points, max(room, 0), new_seed(rng)))

    def _builds(self, problem: Problem, candidates: Iterable[Candidate]) -> list[BuildKey]:
        variant = problem.variant
        return [self._build(variant, c) for c in candidates if c.family in self._axes]


class CandidatePool:
    """The candidates of one op, less those that today's rounds have already planned."""

    def __init__(
        self,
        space: OpSearchSpace,
        history: TimingHistory,
        build_cap: BuildCap,
        planned: Iterable[Instance] = (),
        may_repeat: bool = True,
    ) -> None:
        self._may_repeat = may_repeat
        self.space, self.history, self.build_cap = space, history, build_cap
        self._planned: dict[Problem, set[tuple[str, str]]] = defaultdict(set)
        for instance in planned:
            candidate = Candidate(instance.family, instance.config)
            build_cap.admit(instance.problem.variant, candidate)
            self._planned[instance.problem].add(candidate.key)

    def available(self, problem: Problem, repeats: bool = False) -> list[Candidate]:
        """Return the candidates that are not planned today, never timed and not likely to fail.

        With `repeats`, add the likely failures and, if the pool may repeat, those timed on other
        days, least recently timed first.
        """
        if not (repeats or self.space.is_tunable) and self.history.count(problem):
            return []  # its only instance is timed; this keeps a search of 150,000 FFTs fast
        last_timed, variant = self.history.last_timed(problem), problem.variant
        excluded = self._planned.get(problem, set())
        if not (repeats and self._may_repeat):
            excluded = excluded | last_timed.keys()
        if not repeats:
            excluded = excluded | self.history.likely_failures(problem)
        candidates = [
            candidate
            for candidate in self.space.candidates(problem)
            if not (excluded and candidate.key in excluded)
            and self.build_cap.is_admitted(variant, candidate)
        ]
        if repeats and last_timed:
            candidates.sort(key=lambda candidate: last_timed.get(candidate.key, 0))
        return candidates

    def capacity(self, weights: Weights, limit: int) -> int:
        """Return how many instances these problems can still supply, up to `limit`."""
        total = 0
        for problem in weights:
            if total >= limit:
                break
            total += len(self.available(problem, repeats=True))
        return min(total, limit)

    def plan(self, problem: Problem, candidates: Iterable[Candidate], limit: int) -> list[Instance]:
        """Plan and return up to `limit` candidates that are new today and within the build cap."""
        planned, taken = self._planned[problem], list[Instance]()
        for candidate in candidates:
            if len(taken) >= limit:
                break
            if candidate.key not in planned and self.build_cap.admit(problem.variant, candidate):
                planned.add(candidate.key)
                taken.append(Instance(problem, *candidate))
        return taken

    def plan_baselines(
        self, problem: Problem, baselines: Iterable[Candidate], limit: int, repeats: bool = False
    ) -> list[Instance]:
        """Plan up to `limit` baselines that the problem lacks. No cap on builds holds them back."""
        planned = self._planned[problem]
        timed = {} if repeats and self._may_repeat else self.history.last_timed(problem)
        done = planned | timed.keys()
        missing = [baseline for baseline in baselines if baseline.key not in done][: max(limit, 0)]
        planned.update(baseline.key for baseline in missing)
        return [Instance(problem, *baseline) for baseline in missing]

    def runnable(self, problem: Problem, picks: Iterable[Candidate]) -> list[Candidate]:
        """Return the picks that can be timed.

        A pick may lie between the sampled levels. A device can time it; a recorded table cannot.
        """
        if not self.space.candidates_only:
            return [pick for pick in picks if self.space.is_runnable(problem, pick)]
        recorded = set(self.space.candidates(problem))
        return [pick for pick in picks if pick in recorded]
