"""Scores a family's policies on its audit problems, beside the model and the baselines."""

import datetime as dt
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from tilewright.core.files import stable_hash
from tilewright.core.instances import Config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.core.solutions import FIRST_CHOICE, has_solutions
from tilewright.core.targets import Target
from tilewright.learning.baselines.rules import baseline_picks, named_rule
from tilewright.learning.candidates import (
    variants_without_split_effect,
    within_split_cap,
)
from tilewright.learning.distill.distiller import distill_rule
from tilewright.learning.evaluation.scoring import (
    AuditSet,
    PickComparison,
    Picks,
    compare_picks,
    compare_times,
    score_picks,
    score_times,
    widely_timed,
)
from tilewright.learning.evaluation.solutions import best_solutions
from tilewright.learning.family_timings import FamilyTimings
from tilewright.learning.training import StoredModel
from tilewright.policy.policy import PolicyCaps
from tilewright.policy.policy_set import ONLY_WINNERS, WARM_START, PolicySet, Score, TrainingSummary


class Prior(NamedTuple):
    """The model that a warm start begins from."""

    stored_model: StoredModel
    origin: str  # such as "4,000 timings on h100"
    is_earlier_version: bool  # or else it is of another GPU
    loads: Sequence[str] = ()  # those of another target that it learned from, as TARGET/ID


@dataclass(frozen=True)
class TrainingContext:
    """One family's timings and model on one target, with all else that scoring needs."""

    target: Target
    timings: FamilyTimings
    stored_model: StoredModel
    call_counts: Mapping[str, float]  # by problem key
    vendor_us: Mapping[str, float]  # by problem key
    default: Config | None = None
    loads: list[str] = field(default_factory=list)  # the ids of those that hold the timings
    # Returns the rows of an `AuditSet` as they were stored at a time. By default, `timings.audit`.
    read_audit: Callable[[dt.datetime], pl.DataFrame] | None = None
    prior: Prior | None = None

    @property
    def training_loads(self) -> list[str]:
        return [*self.loads, *(self.prior.loads if self.prior else ())]

    @property
    def has_new_version(self) -> bool:
        """Whether the model is of the newest version alone, and began from the earlier ones."""
        return bool(self.prior and self.prior.is_earlier_version)

    @cached_property
    def wide(self) -> int:
        """How many configs a problem must have timed, to score a pick on it."""
        rows = pl.concat([self.timings.training, self.timings.audit])
        if has_solutions(self.timings.family):  # each problem has a list of its own
            return widely_timed(max(rows["problem"].unique_counts()))
        return widely_timed(rows["config"].n_unique())

    @cached_property
    def audit(self) -> AuditSet:
        rows = self._latest_audit_rows
        if self.has_new_version:
            rows = rows.with_columns(in_use=pl.col("age") == 0)
        return AuditSet(rows, self.wide)

    @cached_property
    def own_audit(self) -> AuditSet:
        """The audit timings of the version that the model is of, with none of its prior's."""
        if not self.has_new_version:
            return self.audit
        return AuditSet(self._latest_audit_rows.filter(age=0), self.wide)

    def audit_until(self, time: dt.datetime) -> AuditSet:
        return AuditSet(self._audit_rows(time), self.wide)

    @cached_property
    def _latest_audit_rows(self) -> pl.DataFrame:
        return self._audit_rows(dt.datetime.max)

    def _audit_rows(self, until: dt.datetime) -> pl.DataFrame:
        if self.read_audit:
            return self.read_audit(until)
        return self.timings.audit.with_columns(sweep="age", in_use=True)

    @cached_property
    def _rule_timings(self) -> FamilyTimings:
        """The rows that the rules learn from. After a warm start, no problem mixes versions."""
        is_newest = pl.col("age") == pl.col("age").min().over("problem")
        if self.has_new_version:
            return replace(self.timings, training=self.timings.training.filter(is_newest))
        return self.timings

    @cached_property
    def _audits_held_out(self) -> bool:
        problems = self.timings.training["problem"].unique()
        return not any(parse_problem(key).is_audit for key in problems)

    def audit_picks(self, policy_set: PolicySet) -> dict[Problem, Config]:
        """Return the set's picks for the audit problems, or none if it was trained on any."""
        return policy_set.learned_picks(
            self.audit.sweeps if policy_set.data.audits_held_out else ()
        )

    def picks(self, problems: Sequence[Problem]) -> dict[str, dict[Problem, Config]]:
        """Return what the newest policy, the model and each baseline pick, by method."""
        if has_solutions(self.timings.family):  # a rule would take a solution to other problems
            return self.stored_model.picks(problems)
        model = self.stored_model.model
        baselines = baseline_picks(model, self._rule_timings, problems, self.default)
        return self.stored_model.picks(problems) | baselines

    def compare(
        self, picks: Picks, baseline: Picks, audit: AuditSet | None = None
    ) -> PickComparison | None:
        times = (audit or self.audit).times_for(picks, baseline, min_configs=1)
        return compare_picks(picks, baseline, times, self.call_counts)

    def gain_over_prior(self) -> PickComparison | None:
        """Compare the model with its prior, as each picks from every pair of new audit timings.

        Two timed configs are enough for a problem to count, so this needs no wide audit. One pick
        among all of them would seldom differ, and so would take far more problems to show a gain.
        """
        assert self.prior
        times = {p: t for p, t in self.own_audit.times_for().items() if len(t) > 1}
        configs = [list(measured) for measured in times.values()]

        def picked_times(stored: StoredModel) -> Iterator[float]:
            predictions = stored.model.predict_lists(list(times), configs)
            for measured, predicted in zip(times.values(), predictions, strict=True):
                # The config that is ranked last wins no pair, the next wins one, and so on.
                logs = np.log(list(measured.values()))[np.argsort(-predicted, kind="stable")]
                yield math.exp(np.average(logs, weights=np.arange(len(logs))))

        weights = [self.call_counts.get(problem.key, 1.0) for problem in times]
        pairs = picked_times(self.stored_model), picked_times(self.prior.stored_model)
        return compare_times(list(zip(*pairs, weights, strict=True)))

    def score(self, picks: Picks, in_use_only: bool = False) -> Score:
        times = self.audit.times_for(picks, in_use_only=in_use_only)
        return score_picks(picks, times, self.call_counts, self.wide)

    def new_policy_set(self) -> PolicySet:
        """Return the policies of the newest model, with their scores."""
        rows, op, family = self.timings.training, self.timings.op, self.timings.family
        problems, versions = rows["problem"].n_unique(), sorted(set(rows["version"]))
        data = TrainingSummary(len(rows), problems, versions, self._audits_held_out)
        model_id, policies = self.stored_model.id, self.stored_model.policies()
        policy_set = PolicySet(model_id, self.target, op, family, data, {}, policies)
        return self.scored(replace(policy_set, training_loads=self.training_loads))

    def rule_id(self, name: str) -> str:
        return stable_hash(self.stored_model.id, name, name == "default" and str(self.default))

    def with_rule(self, learned: PolicySet, name: str) -> PolicySet:
        """Return `learned` with a baseline's picks in its tables, for each variant that has any."""
        model, policies = self.stored_model.model, dict(learned.policies)
        for variant in policies:
            if rule := named_rule(name, model, self._rule_timings, variant, self.default):
                policies[variant] = distill_rule(model, variant, rule) or policies[variant]
        return self.scored(replace(learned, id=self.rule_id(name), policies=policies, rule=name))

    def scored(self, policy_set: PolicySet) -> PolicySet:
        """Return the same policies, scored again on today's audit problems."""
        picks = self.audit_picks(policy_set)
        return replace(
            policy_set,
            scores={"policy": self.score(picks), **self._other_scores},
            model_id=self.stored_model.id,
            default=self.default,
            findings=tuple(self._findings(picks, policy_set)),
        )

    def with_caps(self, policy_set: PolicySet, caps: PolicyCaps) -> PolicySet:
        """Return the newest model's policies under `caps`. The first finding is their cost."""
        policies = self.stored_model.policies(caps)
        data = replace(policy_set.data, audits_held_out=self._audits_held_out)
        capped = self.scored(
            replace(policy_set, policies=policies, limits=caps, rule=None, data=data)
        )
        cost = self.compare(self.audit_picks(policy_set), self.audit_picks(capped))
        if cost and cost.is_better and _is_within(policy_set, caps):
            kept = {
                v: replace(p, tables={**p.tables, "limits": asdict(caps)})
                for v, p in policy_set.policies.items()
            }
            findings = ("The caps cost nothing", *policy_set.findings)
            return replace(policy_set, policies=kept, limits=caps, findings=findings)
        if cost:
            verdict = f"The caps cost {cost}"
        else:
            slowdown = np.expm1(self.predicted_slowdown(policy_set, capped))
            verdict = f"By the model's estimate, the caps cost {slowdown:+.1%}"
        return replace(capped, findings=(verdict, *capped.findings))

    @cached_property
    def method_picks(self) -> dict[str, dict[Problem, Config]]:
        """What the model and each baseline pick for the audit problems that can be scored."""
        scorable = [
            problem
            for problem, sweeps in self.audit.sweeps.items()
            if self._audits_held_out and any(len(times) >= self.wide for times, _ in sweeps)
        ]
        return {name: picks for name, picks in self.picks(scorable).items() if name != "policy"}

    @cached_property
    def _other_scores(self) -> dict[str, Score]:
        scores = {name: self.score(picks) for name, picks in self.method_picks.items()}
        audit = self.audit.times_for()
        vendor = {p: self.vendor_us[p.key] for p in audit if p.key in self.vendor_us}
        if vendor:
            scores["vendor"] = score_times(vendor, audit, self.call_counts, self.wide)
        return scores

    def _findings(self, picks: Picks, policy_set: PolicySet) -> Iterator[str]:
        if rule := policy_set.rule:
            yield f"The rule {rule} scored better than the learned policy, and is exported instead"
        if has_solutions(self.timings.family):
            best = [each.config for each in best_solutions(self.timings).values()]
            yield (
                f"A solution beats the first choice on {len(best) - best.count(FIRST_CHOICE):,} "
                f"of {len(best):,} problems. It holds only there, so any other problem gets the "
                "first choice, which is what is scored"
            )
            return
        if self.prior and policy_set.id == self.stored_model.id:
            yield f"{WARM_START} {self.prior.origin}"
        if self.has_new_version and self.score(picks) != self.score(picks, in_use_only=True):
            yield "Too few audit problems are timed at the new version, so earlier ones count too"
        yield from self.timings.remarks
        if "disturbed" in self.timings.audit and (count := self.timings.audit["disturbed"].sum()):
            yield f"Disturbed audit timings, which score nothing: {count:,}"
        if names := variants_without_split_effect(self.timings.table()):
            yield (
                f"The split has no effect on the times of {', '.join(names)}, so none is used. "
                "Check that split_k reaches the kernel"
            )
        if self.stored_model.model.winners_only:
            yield ONLY_WINNERS
        over_single = self.compare(picks, self.method_picks.get("single_config", {}))
        if over_single and not over_single.is_better and rule != "single_config":
            yield f"No gain is shown over the best single config: {over_single}"
        if not self.default or rule == "default":
            return
        if over_default := self.compare(picks, self.method_picks.get("default", {})):
            yield (
                f"Against the default, the policy saves {over_default.time_saved:.1%} of the "
                f"call-weighted time, on {over_default.problems} audit problems"
            )
        else:
            yield "The default is timed on too few audit problems to compare; `run` times it"

    def predicted_slowdown(self, first: PolicySet, second: PolicySet) -> float:
        """Return the predicted mean of log(time of the second's pick / time of the first's)."""
        model = self.stored_model.model
        problems = model.sample_problems(first.policies.keys() & second.policies)
        policies = first.without_winners().policies, second.without_winners().policies
        picks = [[by_variant[p.variant].pick(p.sizes) for by_variant in policies] for p in problems]
        before, after = np.transpose(model.predict_lists(problems, picks))
        return float(np.log(after / before).mean())


def _is_within(policy_set: PolicySet, caps: PolicyCaps) -> bool:
    """Return whether the policies keep to the caps, though they were not made under them."""
    return all(
        len(policy.kernels) <= (caps.max_configs or len(policy.kernels))
        and all(within_split_cap(config, caps.max_split_k) for config in policy.configs)
        for policy in policy_set.policies.values()
    )
