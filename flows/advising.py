"""Lends the learner to sampling. Models are fitted only when a round asks for them."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from flows.learning import current_heuristics, learn_families
from flows.workspace import Workspace
from sampling.daily.space import Choice
from workloads.ops.base import Problem
from workloads.targets import Target

if TYPE_CHECKING:
    from heuristics.training import Learned


class ModelAdvisor:
    def __init__(
        self,
        workspace: Workspace,
        target: Target,
        families: Sequence[str],
        instances: Callable[[], pl.DataFrame],
    ) -> None:
        self._workspace, self._target, self._families = workspace, target, families
        self._instances = instances

    @cached_property
    def _learned(self) -> dict[str, "Learned"]:
        rows = self._instances().filter(pl.col("family").is_in(self._families))
        found = learn_families(self._workspace, self._target, rows)
        return {timings.family: learned for timings, learned in found}

    def predict(
        self, problems: Sequence[Problem], choices: Sequence[Sequence[Choice]]
    ) -> list[list[float]]:
        times = [[math.nan] * len(ours) for ours in choices]
        for family, learned in self._learned.items():
            asked = {
                row: columns
                for row, ours in enumerate(choices)
                if (columns := [i for i, choice in enumerate(ours) if choice.family == family])
                and problems[row].variant in learned.model.menus
            }
            if not asked:
                continue
            predicted = learned.model.predict_lists(
                [problems[row] for row in asked],
                [[choices[row][i].config for i in columns] for row, columns in asked.items()],
            )
            for (row, columns), values in zip(asked.items(), predicted, strict=True):
                for column, value in zip(columns, values.tolist(), strict=True):
                    times[row][column] = value
        return times

    def picks(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Choice]]:
        picks: dict[Problem, list[Choice]] = defaultdict(list)
        for family, learned in self._learned.items() if problems else ():
            if ours := [problem for problem in problems if problem.variant in learned.model.menus]:
                for method in learned.picks(ours).values():
                    for problem, config in method.items():
                        picks[problem].append(Choice(family, config))
        return dict(picks)

    def shipped(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Choice]]:
        heuristics = current_heuristics(self._workspace, self._target.name)
        return {
            problem: [
                Choice(one.family, one.policies[problem.variant].pick(problem.shape))
                for one in heuristics
                if one.family in self._families and problem.variant in one.policies
            ]
            for problem in problems
        }
