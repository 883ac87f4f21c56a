"""Gives the daily run's sampler the models and policies of the warehouse's timings."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from tilewright.core.families import is_vendor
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

    `families` has the names of each op's families, and `versions` their versions, where known.
    """

    def __init__(
        self,
        project: Project,
        target: Target,
        families: Mapping[str, Collection[str]],
        versions: Mapping[str, str],
        training_rows: Callable[[], pl.DataFrame],
        effort: float,
    ) -> None:
        self._project, self._target, self._versions = project, target, versions
        self._by_op, self._families = families, [*itertools.chain(*families.values())]
        self._training_rows, self._effort = training_rows, effort
        self._priors: dict[str, Model] = {}

    @cached_property
    def _contexts(self) -> dict[str, "TrainingContext"]:
        rows = self._training_rows().filter(pl.col("family").is_in(self._families))
        if rows.is_empty():
            return {}
        from tilewright.workflows.policies.training import fit_models

        contexts = fit_models(self._project, self._target, rows, effort=self._effort)
        return {context.timings.family: context for context in contexts}

    @cached_property
    def _policy_sets(self) -> list[PolicySet]:
        policy_sets = current_policy_sets(self._project, self._target.name)
        return [policy_set for policy_set in policy_sets if policy_set.family in self._families]

    def model(self, family: str) -> "Model | None":
        if family in self._priors:
            return self._priors[family]
        context = self._contexts.get(family)
        return context.stored_model.model if context else None

    def is_warm(self, op: str) -> bool:
        """Look for an earlier version's or a sister GPU's model of each family that is new."""
        from tilewright.workflows.policies.priors import prior_model

        for family in itertools.filterfalse(is_vendor, self._by_op[op]):
            version = self._versions.get(family)
            if prior := prior_model(self._project, self._target, family, op, version):
                self._priors[family] = prior
        return any(family in self._priors for family in self._by_op[op])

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
                    policy_set.family, policy_set.policies[problem.variant].pick(problem.sizes)
                )
                for policy_set in self._policy_sets
                if problem.variant in policy_set.policies
            ]
            for problem in problems
        }


def _problems_of_op(op: str, problems: Sequence[Problem]) -> list[Problem]:
    return [problem for problem in problems if problem.op == op]
