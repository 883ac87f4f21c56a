"""The cap on a day's builds. Compiling can cost more than timing, so configs are chosen first."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tilewright.core.families.base import Family
from tilewright.core.instances import AxisValue
from tilewright.core.ops.base import Problem, Variant
from tilewright.sampling.daily.history import History
from tilewright.sampling.daily.space import Choice, Space, by_variant, coordinates, new_seed
from tilewright.sampling.space_filling import spread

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

    def _build(self, variant: Variant, choice: Choice) -> Build:
        names = self._axes[choice.family]
        return Build(choice.family, variant, tuple(i for i in choice.config.items if i[0] in names))

    def allows(self, variant: Variant, choice: Choice) -> bool:
        admitted = self._admitted.get(choice.family)
        return admitted is None or self._build(variant, choice) in admitted

    def admit(self, variant: Variant, choice: Choice) -> bool:
        """Whether the choice may be timed, adding its build if there is still room."""
        admitted = self._admitted.get(choice.family)
        if admitted is not None and len(admitted) < self._caps[choice.family]:
            admitted.add(self._build(variant, choice))
        return self.allows(variant, choice)

    def widen(self, share: float, space: Space, history: History, rng: np.random.Generator) -> None:
        """Admit well-spread builds up to a share of each cap, first those never timed."""
        if not self._axes:
            return
        on_offer: dict[Build, None] = {}
        timed = set()
        for weights in by_variant(space.weights).values():
            for problem in itertools.islice(weights, _PROBLEMS_ASKED):
                on_offer |= dict.fromkeys(self._builds(problem, list(space.offers(problem))))
            for problem in filter(history.count, weights):
                days = history.days(problem)
                timed |= {
                    *self._builds(problem, [c for c in space.offers(problem) if c.key in days])
                }
        for family, admitted in self._admitted.items():
            ours = [build for build in on_offer if build.family == family and build not in admitted]
            for builds in ([b for b in ours if b not in timed], [b for b in ours if b in timed]):
                room = max(1, round(share * self._caps[family])) - len(admitted)
                points = coordinates([{**dict(b.axes), "@": b.variant.name} for b in builds])
                admitted.update(builds[i] for i in spread(points, max(room, 0), new_seed(rng)))

    def _builds(self, problem: Problem, choices: list[Choice]) -> list[Build]:
        variant = problem.variant
        return [self._build(variant, choice) for choice in choices if choice.family in self._axes]
