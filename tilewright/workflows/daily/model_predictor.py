"""Lends the learner to sampling. Models are fitted only when a round asks for them."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from tilewright.core.ops.base import Problem
from tilewright.core.targets import Target
from tilewright.policy.policy_set import PolicySet
from tilewright.sampling.daily.op_space import Candidate
from tilewright.workflows.policies.history import current_policy_sets
from tilewright.workflows.project import Project

if TYPE_CHECKING:  # the learner takes a second to import, and a first round needs none
    from tilewright.learning.evaluation.assessment import TrainingContext


class ModelPredictor:
    def __init__(
        self,
        project: Project,
        target: Target,
        families: Sequence[str],
        instances: Callable[[], pl.DataFrame],
    ) -> None:
        self._project, self._target, self._families = project, target, families
        self._instances = instances

    @cached_property
    def _evidence(self) -> dict[str, "Evidence"]:
        from tilewright.workflows.policies.training import fit_models

        rows = self._instances().filter(pl.col("family").is_in(self._families))
        found = fit_models(self._project, self._target, rows)
        return {evidence.timings.family: evidence for evidence in found}

    @cached_property
    def _current(self) -> list[PolicySet]:
        heuristics = current_policy_sets(self._project, self._target.name)
        return [heuristic for heuristic in heuristics if heuristic.family in self._families]

    def predict(
        self, problems: Sequence[Problem], choices: Sequence[Sequence[Candidate]]
    ) -> list[list[float]]:
        times = [[math.nan] * len(ours) for ours in choices]
        for family, evidence in self._evidence.items():
            model = evidence.stored_model.model
            asked = {
                row: columns
                for row, ours in enumerate(choices)
                if (columns := [i for i, choice in enumerate(ours) if choice.family == family])
                and problems[row].variant in model.candidates
            }
            if not asked:
                continue
            predicted = model.predict_lists(
                [problems[row] for row in asked],
                [[choices[row][i].config for i in columns] for row, columns in asked.items()],
            )
            for (row, columns), values in zip(asked.items(), predicted, strict=True):
                for column, value in zip(columns, values.tolist(), strict=True):
                    times[row][column] = value
        return times

    def picks_to_score(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        picks: dict[Problem, list[Candidate]] = defaultdict(list)
        # The current policies come first: no new one can be judged without them.
        methods = [
            (one.family, one.learned_picks(_problems_of_op(one.op, problems)))
            for one in self._current
        ]
        for family, evidence in self._evidence.items() if problems else ():
            if ours := _problems_of_op(evidence.timings.op, problems):
                methods += [(family, method) for method in evidence.picks(ours).values()]
        for family, method in methods:
            for problem, config in method.items():
                picks[problem].append(Candidate(family, config))
        return dict(picks)

    def current_picks(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        return {
            problem: [
                Candidate(one.family, one.policies[problem.variant].pick(problem.shape))
                for one in self._current
                if problem.variant in one.policies
            ]
            for problem in problems
        }


def _problems_of_op(op: str, problems: Sequence[Problem]) -> list[Problem]:
    return [problem for problem in problems if problem.op == op]
