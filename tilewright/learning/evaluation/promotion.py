"""Decides whether a new policy replaces the current one."""

from dataclasses import replace
from typing import NamedTuple

import polars as pl

from tilewright.core.files import digest
from tilewright.core.status import Status
from tilewright.learning.evaluation.assessment import Evidence
from tilewright.learning.evaluation.safety import unsafe_variants
from tilewright.learning.evaluation.winners import with_measured_winners
from tilewright.policy.policy_set import PolicySet


class Decision(NamedTuple):
    heuristic: PolicySet
    verdict: str  # promoted, rejected, kept, extended, pinned or unpinned
    reason: str


def decide(evidence: Evidence, current: PolicySet | None, pinned: bool) -> list[Decision]:
    """What to record, in order. The last decision's heuristic is the one to use."""
    candidate = evidence.candidate()

    def adopted(heuristic: PolicySet, verdict: str, reason: str) -> Decision:
        menus = evidence.learned.model.menus
        final = with_measured_winners(heuristic, evidence.timings, menus, evidence.calls)
        return Decision(final, verdict, reason)

    if current is None:
        return [adopted(candidate, "promoted", "the family's first policy")]
    wrong = evidence.timings.failures.filter(pl.col("status") == Status.WRONG.value)
    current, unsafe = evidence.scored(current), unsafe_variants(current, wrong)
    if pinned and not unsafe:  # not even a pin keeps a kernel that gave a wrong result
        kept = Decision(current, "kept", "pinned")
        rejected = Decision(candidate, "rejected", f"{current.id} is pinned")
        return [kept] if candidate.id == current.id else [rejected, kept]
    if candidate.id == current.id:
        return [adopted(current, "kept", "the same training data")]

    promoted, reason = False, f"{current.id} is pinned"
    if not pinned:
        promoted, reason = _contest(evidence, candidate, current)
    if promoted:
        return [adopted(candidate, "promoted", reason)]
    rejected = Decision(candidate, "rejected", reason)
    # The current policies stay, but they cannot be better where they are absent or wrong.
    policies = {v: policy for v, policy in current.policies.items() if v not in unsafe}
    gaps = sorted(candidate.policies.keys() - policies.keys())
    if not gaps and not unsafe:
        return [rejected, adopted(current, "kept", f"{candidate.id} is no better: {reason}")]
    policies |= {variant: candidate.policies[variant] for variant in gaps}
    name = digest(current.id, candidate.id)
    merged = evidence.scored(replace(current, id=name, policies=dict(sorted(policies.items()))))
    changed = ", ".join(variant.name for variant in sorted({*gaps, *unsafe}))
    reason = f"{current.id}, with {candidate.id} where it had no safe policy: {changed}"
    return [rejected, adopted(merged, "extended", reason)]


def _contest(evidence: Evidence, candidate: PolicySet, current: PolicySet) -> tuple[bool, str]:
    if not current.data.audits_held_out:
        return True, f"{current.id} was trained on audit problems, for want of others"
    if result := evidence.compare(*(one.learned_picks(evidence.audit) for one in (candidate, current))):
        return result.is_better, f"{result} against {current.id}"
    if current.scores["policy"].geomean is None:
        return True, f"{current.id} has no score to defend, and this one has newer data"
    return False, f"too few audit problems have both its picks and those of {current.id} timed"
