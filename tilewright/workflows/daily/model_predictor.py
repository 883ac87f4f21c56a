"""Gives the sampler predicted times and picks from the trained models."""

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
    """Implements the sampler's `Predictor`. It fits the models only if a round needs them."""

    def __init__(
        self,
        project: Project,
        target: Target,
        families: Sequence[str],
        training_rows: Callable[[], pl.DataFrame],
    ) -> None:
        self._project, self._target, self._families = project, target, families
        self._training_rows = training_rows

    @cached_property
    def _contexts(self) -> dict[str, "TrainingContext"]:
        from tilewright.workflows.policies.training import fit_models

        rows = self._training_rows().filter(pl.col("family").is_in(self._families))
        contexts = fit_models(self._project, self._target, rows)
        return {context.timings.family: context for context in contexts}

    @cached_property
    def _policy_sets(self) -> list[PolicySet]:
        policy_sets = current_policy_sets(self._project, self._target.name)
        return [policy_set for policy_set in policy_sets if policy_set.family in self._families]

    def predict(
        self, problems: Sequence[Problem], candidates: Sequence[Sequence[Candidate]]
    ) -> list[list[float]]:
        times = [[math.nan] * len(row_candidates) for row_candidates in candidates]
        for family, context in self._contexts.items():
            model = context.stored_model.model
            columns_by_row = {
                row: columns
                for row, row_candidates in enumerate(candidates)
                if (
                    columns := [
                        i
                        for i, candidate in enumerate(row_candidates)
                        if candidate.family == family
                    ]
                )
                and problems[row].variant in model.candidates
            }
            if not columns_by_row:
                continue
            predicted = model.predict_lists(
                [problems[row] for row in columns_by_row],
                [
                    [candidates[row][i].config for i in columns]
                    for row, columns in columns_by_row.items()
                ],
            )
            for (row, columns), values in zip(columns_by_row.items(), predicted, strict=True):
                for column, value in zip(columns, values.tolist(), strict=True):
                    times[row][column] = value
        return times

    def picks_to_score(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        picks: dict[Problem, list[Candidate]] = defaultdict(list)
        # The current policies come first: a new policy cannot be compared without their picks.
        pickers = [
            (policy_set.family, policy_set.learned_picks(_problems_of_op(policy_set.op, problems)))
            for policy_set in self._policy_sets
        ]
        for family, context in self._contexts.items() if problems else ():
            if op_problems := _problems_of_op(context.timings.op, problems):
                pickers += [(family, configs) for configs in context.picks(op_problems).values()]
        for family, configs in pickers:
            for problem, config in configs.items():
                picks[problem].append(Candidate(family, config))
        return dict(picks)

    def current_picks(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        return {
            problem: [
                Candidate(
                    policy_set.family, policy_set.policies[problem.variant].pick(problem.shape)
                )
                for policy_set in self._policy_sets
                if problem.variant in policy_set.policies
            ]
            for problem in problems
        }


def _problems_of_op(op: str, problems: Sequence[Problem]) -> list[Problem]:
    return [problem for problem in problems if problem.op == op]
