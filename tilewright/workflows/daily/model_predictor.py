"""Gives the daily run's sampler the models and policies of the warehouse's timings."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from tilewright.core.ops.base import Problem
from tilewright.core.targets import Target
from tilewright.policy.policy_set import PolicySet
from tilewright.sampling.daily.op_space import Candidate
from tilewright.tuning.predictor import ModelPredictor, as_candidates
from tilewright.workflows.policies.history import current_policy_sets
from tilewright.workflows.project import Project

if TYPE_CHECKING:  # training is slow to import, and a first round seldom needs it
    from tilewright.learning.evaluation.assessment import TrainingContext
    from tilewright.learning.model import Model


class WarehousePredictor(ModelPredictor):
    """Fits the models only if a round needs them.

    `untimed` has, for each op, the families with no timing at their present version. Such a
    family's model is that of an older version or a sister GPU, if there is one.
    """

    def __init__(
        self,
        project: Project,
        target: Target,
        families: Sequence[str],
        training_rows: Callable[[], pl.DataFrame],
        untimed: Mapping[str, Sequence[str]],
    ) -> None:
        self._project, self._target, self._families = project, target, families
        self._training_rows, self._untimed = training_rows, untimed

    @cached_property
    def _contexts(self) -> dict[str, "TrainingContext"]:
        rows = self._training_rows().filter(pl.col("family").is_in(self._families))
        if rows.is_empty():
            return {}
        from tilewright.workflows.policies.training import fit_models

        contexts = fit_models(self._project, self._target, rows)
        return {context.timings.family: context for context in contexts}

    @cached_property
    def _policy_sets(self) -> list[PolicySet]:
        policy_sets = current_policy_sets(self._project, self._target.name)
        return [policy_set for policy_set in policy_sets if policy_set.family in self._families]

    def model(self, family: str) -> "Model | None":
        context = self._contexts.get(family)
        return context.stored_model.model if context else None

    def is_warm(self, op: str) -> bool:
        return False

    def picks_to_score(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        # The current policies come first: a new policy cannot be compared without their picks.
        picks = [
            (policy_set.family, policy_set.learned_picks(_problems_of_op(policy_set.op, problems)))
            for policy_set in self._policy_sets
        ]
        for family, context in self._contexts.items() if problems else ():
            if op_problems := _problems_of_op(context.timings.op, problems):
                picks += [(family, configs) for configs in context.picks(op_problems).values()]
        return as_candidates(picks)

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
