"""Decides whether a new policy replaces the current one."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from tilewright.core.families import k_steps
from tilewright.core.files import stable_hash
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.status import Status
from tilewright.learning.candidates import CandidateSet
from tilewright.learning.evaluation.assessment import TrainingContext
from tilewright.learning.evaluation.safety import unsafe_variants
from tilewright.learning.evaluation.scoring import MIN_TIMED_CONFIGS, time_of_pick, times_by_problem
from tilewright.learning.timings import FamilyTimings, holds_only_winners
from tilewright.policy.policy_set import PolicySet

# MERGED: Heavy problems whose best config was measured and confirmed get it, not a guess.

_MAX_WINNERS = 128  # for one policy
_CONFIRMING_SAMPLES = 6  # the runner takes this many only when it times a contender again
_MIN_WINNER_SPEEDUP = 1.01  # over the policy's own pick; less is noise
_UNTIMED_LOSS = 1.1  # assumed of a pick that was never timed; it only orders the problems


def with_measured_winners(
    heuristic: PolicySet,
    timings: FamilyTimings,
    menus: Mapping[Variant, CandidateSet],
    calls: Mapping[str, float],
) -> PolicySet:
    """Each policy with the winners that save it the most call-weighted time."""
    rows = pl.concat([timings.training, timings.audit])
    rows = rows.filter(pl.col("age") == pl.col("age").min().over("problem"))
    is_tuned = holds_only_winners(timings.family, rows)  # the tuner has timed the losers
    confirmed = rows.filter(
        pl.col("time_us") == pl.col("time_us").min().over("problem"),
        (pl.col("timings") > 1) | (pl.col("samples") >= _CONFIRMING_SAMPLES) | is_tuned,
    ).unique("problem", keep="first", maintain_order=True)
    measured = times_by_problem(rows.join(confirmed, "problem", "semi", maintain_order="left"))
    guesses = heuristic.learned_picks(measured)

    savings: dict[Variant, list[tuple[float, Shape, Config]]] = defaultdict(list)
    for key, config, best_us in confirmed.select("problem", "config", "time_us").iter_rows():
        problem, winner = parse_problem(key), parse_config(config)
        if problem not in guesses or not _may_pick(heuristic, menus, problem.variant, winner):
            continue
        # A pick that was never timed may be faster than anything that was, unless much was.
        guess_us = time_of_pick(guesses[problem], measured[problem]) or 0.0
        is_searched = is_tuned or len(measured[problem]) >= MIN_TIMED_CONFIGS
        if is_searched and not guess_us and guesses[problem] != winner:
            guess_us = _UNTIMED_LOSS * best_us
        if guess_us > _MIN_WINNER_SPEEDUP * best_us and winner.split_k <= k_steps(
            problem.shape, winner
        ):
            saved = calls.get(key, 1.0) * (guess_us - best_us)
            savings[problem.variant].append((saved, problem.shape, winner))

    policies = {}
    for variant, policy in heuristic.policies.items():
        # Where two problems have one shape, the heavier comes last and stays.
        heaviest = sorted(savings[variant], key=lambda entry: entry[:2])[-_MAX_WINNERS:]
        policies[variant] = policy.with_winners({shape: config for _, shape, config in heaviest})
    return replace(heuristic, policies=policies)


def _may_pick(
    heuristic: PolicySet, menus: Mapping[Variant, CandidateSet], variant: Variant, config: Config
) -> bool:
    limits = heuristic.limits
    kernels = [kernel.config for kernel in menus.get(variant, ())]
    if limits.max_configs:
        kernels = heuristic.policies[variant].kernels
    return config.kernel in kernels and config.split_k <= (limits.max_split_k or config.split_k)


class PromotionDecision(NamedTuple):
    heuristic: PolicySet
    verdict: str  # promoted, rejected, kept, extended, pinned or unpinned
    reason: str


def decide_promotion(
    evidence: TrainingContext, current: PolicySet | None, pinned: bool
) -> list[PromotionDecision]:
    """What to record, in order. The last decision's heuristic is the one to use."""
    candidate = evidence.new_policy_set()

    def adopted(heuristic: PolicySet, verdict: str, reason: str) -> PromotionDecision:
        menus = evidence.stored_model.model.candidates
        final = with_measured_winners(heuristic, evidence.timings, menus, evidence.call_counts)
        return PromotionDecision(final, verdict, reason)

    if current is None:
        return [adopted(candidate, "promoted", "the family's first policy")]
    wrong = evidence.timings.failures.filter(pl.col("status") == Status.WRONG.value)
    current, unsafe = evidence.scored(current), unsafe_variants(current, wrong)
    if pinned and not unsafe:  # not even a pin keeps a kernel that gave a wrong result
        kept = PromotionDecision(current, "kept", "pinned")
        rejected = PromotionDecision(candidate, "rejected", f"{current.id} is pinned")
        return [kept] if candidate.id == current.id else [rejected, kept]
    if candidate.id == current.id:
        return [adopted(current, "kept", "the same training data")]

    promoted, reason = False, f"{current.id} is pinned"
    if not pinned:
        promoted, reason = _should_promote(evidence, candidate, current)
    if promoted:
        return [adopted(candidate, "promoted", reason)]
    rejected = PromotionDecision(candidate, "rejected", reason)
    # The current policies stay, but they cannot be better where they are absent or wrong.
    policies = {v: policy for v, policy in current.policies.items() if v not in unsafe}
    gaps = sorted(candidate.policies.keys() - policies.keys())
    if not gaps and not unsafe:
        return [rejected, adopted(current, "kept", f"{candidate.id} is no better: {reason}")]
    policies |= {variant: candidate.policies[variant] for variant in gaps}
    name = stable_hash(current.id, candidate.id)
    merged = evidence.scored(replace(current, id=name, policies=dict(sorted(policies.items()))))
    changed = ", ".join(variant.name for variant in sorted({*gaps, *unsafe}))
    reason = f"{current.id}, with {candidate.id} where it had no safe policy: {changed}"
    return [rejected, adopted(merged, "extended", reason)]


def _should_promote(
    evidence: TrainingContext, candidate: PolicySet, current: PolicySet
) -> tuple[bool, str]:
    if not current.data.audits_held_out:
        return True, f"{current.id} was trained on audit problems, for want of others"
    if result := evidence.compare(
        *(one.learned_picks(evidence.audit) for one in (candidate, current))
    ):
        return result.is_better, f"{result} against {current.id}"
    if current.scores["policy"].geomean is None:
        return True, f"{current.id} has no score to defend, and this one has newer data"
    return False, f"too few audit problems have both its picks and those of {current.id} timed"
