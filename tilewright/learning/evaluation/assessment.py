"""Scores a family's policies on its audit problems, beside the model and the baselines."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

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

_SAMPLE_PROBLEMS = 300


@dataclass(frozen=True)
class TrainingContext:
    """All that is known of one family on one target."""

    target: Target
    timings: FamilyTimings
    stored_model: StoredModel
    call_counts: Mapping[str, float]  # by problem
    vendor_us: Mapping[str, float]  # by problem
    default: Config | None = None

    @cached_property
    def audit(self) -> dict[Problem, ConfigTimes]:
        return times_by_problem(self.timings.audit)

    def picks(self, problems: Sequence[Problem]) -> dict[str, dict[Problem, Config]]:
        """What the newest policy, the model and each baseline pick."""
        baselines = baseline_picks(self.stored_model.model, self.timings, problems, self.default)
        return self.stored_model.picks(problems) | baselines

    def compare(self, ours: Picks, theirs: Picks) -> PickComparison | None:
        return compare_picks(ours, theirs, self.audit, self.call_counts)

    def new_policy_set(self) -> PolicySet:
        """The policies of the newest model."""
        rows = self.timings.training
        problems = rows["problem"].unique()
        held_out = not any(parse_problem(key).shape.is_audit for key in problems)
        data = TrainingSummary(len(rows), len(problems), sorted(set(rows["version"])), held_out)
        op, family = self.timings.op, self.timings.family
        policies = self.stored_model.policies()
        return self.scored(
            PolicySet(self.stored_model.id, self.target, op, family, data, {}, policies)
        )

    def scored(self, heuristic: PolicySet) -> PolicySet:
        """The same policies, with what today's audit problems say of them."""
        guesses = heuristic.learned_picks(self.audit) if heuristic.data.audits_held_out else {}
        return replace(
            heuristic,
            scores={
                "policy": score_picks(guesses, self.audit, self.call_counts),
                **self._other_scores,
            },
            model_id=self.stored_model.id,
            default=self.default,
            findings=tuple(self._findings(guesses)),
        )

    def with_caps(self, heuristic: PolicySet, limits: PolicyCaps) -> PolicySet:
        """The newest model's best policies under `limits`, with what the caps cost."""
        policies = self.stored_model.policies(limits)
        capped = self.scored(replace(heuristic, policies=policies, limits=limits))
        cost = self.compare(heuristic.learned_picks(self.audit), capped.guesses(self.audit))
        if cost:
            verdict = f"The caps cost {cost}"
        else:
            verdict = f"By the model's estimate, the caps cost {self._estimate(heuristic, capped)}"
        return replace(capped, findings=(verdict, *capped.findings))

    @cached_property
    def _other_picks(self) -> dict[str, dict[Problem, Config]]:
        scorable = [p for p, measured in self.audit.items() if len(measured) >= MIN_TIMED_CONFIGS]
        return {name: picks for name, picks in self.picks(scorable).items() if name != "policy"}

    @cached_property
    def _other_scores(self) -> dict[str, Score]:
        scores = {
            name: score_picks(p, self.audit, self.call_counts)
            for name, p in self._other_picks.items()
        }
        vendor = {p: self.vendor_us[p.key] for p in self.audit if p.key in self.vendor_us}
        if vendor:
            scores["vendor"] = score_times(vendor, self.audit, self.call_counts)
        return scores

    def _findings(self, guesses: Picks) -> Iterator[str]:
        if self.stored_model.model.winners_only:
            yield ONLY_WINNERS
        single = self.compare(guesses, self._other_picks.get("single_config", {}))
        if single and not single.is_better:
            yield f"No gain is shown over the best single config: {single}"
        if not self.default:
            return
        if usual := self.compare(guesses, self._other_picks.get("default", {})):
            yield (
                f"Against the default, the policy saves {usual.time_saved:.1%} of the "
                f"call-weighted time, on {usual.problems} audit problems"
            )
        else:
            yield "The default is timed on too few audit problems to compare; `run` times it"

    def _estimate(self, free: PolicySet, capped: PolicySet) -> str:
        model = self.stored_model.model
        problems = [
            p for p in model.problems if p.variant in free.policies.keys() & capped.policies
        ]
        problems = problems[:: -(-len(problems) // _SAMPLE_PROBLEMS)]
        picks = [
            [one.policies[p.variant].pick(p.shape) for one in (free, capped)] for p in problems
        ]
        losses = [
            math.log(after / before) for before, after in model.predict_lists(problems, picks)
        ]
        return f"{math.expm1(sum(losses) / len(losses)):+.1%}"
