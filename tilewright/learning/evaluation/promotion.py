"""Decides whether a new policy set replaces the current one, and adds measured winners to it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from tilewright.core.files import stable_hash
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape, Variant
from tilewright.learning.candidates import CandidateSet, has_legal_split, within_split_cap
from tilewright.learning.evaluation.assessment import TrainingContext
from tilewright.learning.evaluation.scoring import MIN_TIMED_CONFIGS, time_of_pick, times_by_problem
from tilewright.learning.timings import FamilyTimings, holds_only_winners
from tilewright.policy.policy import MAX_WINNERS
from tilewright.policy.policy_set import PolicySet

_CONFIRMING_SAMPLES = 6  # the runner takes this many only when it times a contender again
_MIN_WINNER_SPEEDUP = 1.01  # over the policy's own pick; less is noise
_UNTIMED_LOSS = 1.1  # assumed of a pick that was never timed; it only orders the problems


class PromotionDecision(NamedTuple):
    policy_set: PolicySet
    verdict: str  # promoted, rejected, kept, extended, pinned or unpinned
    reason: str


def decide_promotion(
    context: TrainingContext, current: PolicySet | None, pinned: bool
) -> list[PromotionDecision]:
    """Return the decisions to record, in order. The last one holds the policy set to use."""
    candidate = context.new_policy_set()

    def adopted(policy_set: PolicySet, verdict: str, reason: str) -> PromotionDecision:
        candidates = context.stored_model.model.candidates
        final = with_measured_winners(policy_set, context.timings, candidates, context.call_counts)
        return PromotionDecision(final, verdict, reason)

    if current is None:
        return [adopted(candidate, "promoted", "the family's first policy")]
    current, unsafe = context.scored(current), current.unsafe_variants(context.timings.wrong)
    if pinned and not unsafe:  # not even a pin keeps a kernel that gave a wrong result
        kept = PromotionDecision(current, "kept", "pinned")
        rejected = PromotionDecision(candidate, "rejected", f"{current.id} is pinned")
        return [kept] if candidate.id == current.id else [rejected, kept]
    if candidate.id == current.id:
        return [adopted(current, "kept", "the same training data")]

    promoted, reason = False, f"{current.id} is pinned"
    if not pinned:
        promoted, reason = _should_promote(context, candidate, current)
    if promoted:
        return [adopted(candidate, "promoted", reason)]
    rejected = PromotionDecision(candidate, "rejected", reason)
    # Keep the current policies, but take the new ones for missing or unsafe variants.
    policies = {v: policy for v, policy in current.policies.items() if v not in unsafe}
    missing = sorted(candidate.policies.keys() - policies.keys())
    if not missing and not unsafe:
        return [rejected, adopted(current, "kept", f"{candidate.id} is no better: {reason}")]
    policies |= {variant: candidate.policies[variant] for variant in missing}
    merged_id = stable_hash(current.id, candidate.id)
    merged = context.scored(replace(current, id=merged_id, policies=dict(sorted(policies.items()))))
    changed = ", ".join(variant.name for variant in sorted({*missing, *unsafe}))
    reason = f"{current.id}, with {candidate.id} where it had no safe policy: {changed}"
    return [rejected, adopted(merged, "extended", reason)]


def _should_promote(
    context: TrainingContext, candidate: PolicySet, current: PolicySet
) -> tuple[bool, str]:
    """Return whether the candidate should replace the current policy set, and the reason."""
    if not current.data.audits_held_out:
        return True, f"{current.id} was trained on audit problems, for want of others"
    audit = context.audit
    if result := context.compare(candidate.learned_picks(audit), current.learned_picks(audit)):
        return result.is_better, f"{result} against {current.id}"
    if current.scores["policy"].geomean is None:
        return True, f"{current.id} has no score to defend, and this one has newer data"
    return False, f"too few audit problems have both its picks and those of {current.id} timed"


def with_measured_winners(
    policy_set: PolicySet,
    timings: FamilyTimings,
    candidates: Mapping[Variant, CandidateSet],
    call_counts: Mapping[str, float],
) -> PolicySet:
    """Give each policy an exact-shape table of the confirmed winners that save the most time.

    Time saved is weighted by call counts.
    """
    rows = pl.concat([timings.training, timings.audit])
    rows = rows.filter(pl.col("age") == pl.col("age").min().over("problem"))
    is_tuned = holds_only_winners(timings.family, rows)  # the tuner has timed the losers
    confirmed = rows.filter(
        pl.col("time_us") == pl.col("time_us").min().over("problem"),
        (pl.col("timings") > 1) | (pl.col("samples") >= _CONFIRMING_SAMPLES) | is_tuned,
    ).unique("problem", keep="first", maintain_order=True)
    measured = times_by_problem(rows.join(confirmed, "problem", "semi", maintain_order="left"))
    picks = policy_set.learned_picks(measured)

    savings: dict[Variant, list[tuple[float, Shape, Config]]] = defaultdict(list)
    for key, config, best_us in confirmed.select("problem", "config", "time_us").iter_rows():
        problem, winner = parse_problem(key), parse_config(config)
        if problem not in picks or not _may_pick(policy_set, candidates, problem.variant, winner):
            continue
        # An untimed pick is assumed slower than the winner only if many configs were timed.
        pick_us = time_of_pick(picks[problem], measured[problem]) or 0.0
        is_searched = is_tuned or len(measured[problem]) >= MIN_TIMED_CONFIGS
        if is_searched and not pick_us and picks[problem] != winner:
            pick_us = _UNTIMED_LOSS * best_us
        if pick_us > _MIN_WINNER_SPEEDUP * best_us and has_legal_split(problem.shape, winner):
            saved = call_counts.get(key, 1.0) * (pick_us - best_us)
            savings[problem.variant].append((saved, problem.shape, winner))

    policies = {}
    for variant, policy in policy_set.policies.items():
        # Where two problems have one shape, the heavier comes last and stays.
        heaviest = sorted(savings[variant], key=lambda entry: entry[:2])[-MAX_WINNERS:]
        policies[variant] = policy.with_winners({shape: config for _, shape, config in heaviest})
    # The library exports' inputs are as old as the replaced winners, so they are dropped too.
    return replace(policy_set, policies=policies, library_inputs={})


def _may_pick(
    policy_set: PolicySet,
    candidates: Mapping[Variant, CandidateSet],
    variant: Variant,
    config: Config,
) -> bool:
    caps = policy_set.limits
    kernels = [kernel.config for kernel in candidates.get(variant, ())]
    if caps.max_configs:
        kernels = policy_set.policies[variant].kernels
    return config.kernel in kernels and within_split_cap(config, caps.max_split_k)
