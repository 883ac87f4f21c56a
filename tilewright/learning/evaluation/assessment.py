"""Scores a family's policies on its audit problems, beside the model and the baselines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tilewright.core.instances import Config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.core.targets import Target
from tilewright.learning.baselines.rules import baseline_picks
from tilewright.learning.evaluation.scoring import (
    MIN_TIMED_CONFIGS,
    ConfigTimes,
    PickComparison,
    Picks,
    compare_picks,
    score_picks,
    score_times,
    times_by_problem,
)
from tilewright.learning.timings import FamilyTimings
from tilewright.learning.training import StoredModel
from tilewright.policy.policy import PolicyCaps
from tilewright.policy.policy_set import ONLY_WINNERS, PolicySet, Score, TrainingSummary


@dataclass(frozen=True)
class TrainingContext:
    """One family's timings and model on one target, with all else that scoring needs."""

    target: Target
    timings: FamilyTimings
    stored_model: StoredModel
    call_counts: Mapping[str, float]  # by problem key
    vendor_us: Mapping[str, float]  # by problem key
    default: Config | None = None

    @cached_property
    def audit(self) -> dict[Problem, ConfigTimes]:
        return times_by_problem(self.timings.audit)

    def picks(self, problems: Sequence[Problem]) -> dict[str, dict[Problem, Config]]:
        """Return what the newest policy, the model and each baseline pick, by method."""
        baselines = baseline_picks(self.stored_model.model, self.timings, problems, self.default)
        return self.stored_model.picks(problems) | baselines

    def compare(self, picks: Picks, baseline: Picks) -> PickComparison | None:
        return compare_picks(picks, baseline, self.audit, self.call_counts)

    def new_policy_set(self) -> PolicySet:
        """Return the policies of the newest model, with their scores."""
        rows = self.timings.training
        problems = rows["problem"].unique()
        held_out = not any(parse_problem(key).shape.is_audit for key in problems)
        data = TrainingSummary(len(rows), len(problems), sorted(set(rows["version"])), held_out)
        op, family = self.timings.op, self.timings.family
        model_id, policies = self.stored_model.id, self.stored_model.policies()
        return self.scored(PolicySet(model_id, self.target, op, family, data, {}, policies))

    def scored(self, policy_set: PolicySet) -> PolicySet:
        """Return the same policies, scored again on today's audit problems."""
        picks = policy_set.learned_picks(self.audit) if policy_set.data.audits_held_out else {}
        return replace(
            policy_set,
            scores={"policy": self._score(picks), **self._other_scores},
            model_id=self.stored_model.id,
            default=self.default,
            findings=tuple(self._findings(picks)),
        )

    def with_caps(self, policy_set: PolicySet, caps: PolicyCaps) -> PolicySet:
        """Return the newest model's policies under `caps`. The first finding is their cost."""
        policies = self.stored_model.policies(caps)
        capped = self.scored(replace(policy_set, policies=policies, limits=caps))
        cost = self.compare(policy_set.learned_picks(self.audit), capped.learned_picks(self.audit))
        if cost:
            verdict = f"The caps cost {cost}"
        else:
            slowdown = self._predicted_slowdown(policy_set, capped)
            verdict = f"By the model's estimate, the caps cost {slowdown}"
        return replace(capped, findings=(verdict, *capped.findings))

    def _score(self, picks: Picks) -> Score:
        return score_picks(picks, self.audit, self.call_counts)

    @cached_property
    def _other_picks(self) -> dict[str, dict[Problem, Config]]:
        scorable = [p for p, measured in self.audit.items() if len(measured) >= MIN_TIMED_CONFIGS]
        return {name: picks for name, picks in self.picks(scorable).items() if name != "policy"}

    @cached_property
    def _other_scores(self) -> dict[str, Score]:
        scores = {name: self._score(picks) for name, picks in self._other_picks.items()}
        vendor = {p: self.vendor_us[p.key] for p in self.audit if p.key in self.vendor_us}
        if vendor:
            scores["vendor"] = score_times(vendor, self.audit, self.call_counts)
        return scores

    def _findings(self, picks: Picks) -> Iterator[str]:
        if self.stored_model.model.winners_only:
            yield ONLY_WINNERS
        over_single = self.compare(picks, self._other_picks.get("single_config", {}))
        if over_single and not over_single.is_better:
            yield f"No gain is shown over the best single config: {over_single}"
        if not self.default:
            return
        if over_default := self.compare(picks, self._other_picks.get("default", {})):
            yield (
                f"Against the default, the policy saves {over_default.time_saved:.1%} of the "
                f"call-weighted time, on {over_default.problems} audit problems"
            )
        else:
            yield "The default is timed on too few audit problems to compare; `run` times it"

    def _predicted_slowdown(self, uncapped: PolicySet, capped: PolicySet) -> str:
        """Return the slowdown that the model predicts for the capped policies, as a percentage."""
        model = self.stored_model.model
        problems = model.sample_problems(uncapped.policies.keys() & capped.policies)
        policies = uncapped.policies, capped.policies
        picks = [[by_variant[p.variant].pick(p.shape) for by_variant in policies] for p in problems]
        before, after = np.transpose(model.predict_lists(problems, picks))
        return f"{np.expm1(np.log(after / before).mean()):+.1%}"
