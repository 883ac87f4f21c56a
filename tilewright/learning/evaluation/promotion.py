"""Decides which of a family's policy sets to use: the current one, a new one, or a simple rule."""

import datetime as dt
import math
from dataclasses import replace
from typing import NamedTuple

from tilewright.core.files import stable_hash
from tilewright.core.solutions import has_solutions
from tilewright.learning.evaluation.assessment import TrainingContext
from tilewright.learning.evaluation.scoring import PickComparison, score_picks, times_by_problem
from tilewright.learning.evaluation.winners import with_measured_winners
from tilewright.policy.policy_set import PolicySet

# A gain that needs no t-test, where the burden of proof is on the other side. A few audit problems
# seldom pass one.
_CLEAR_GAIN = math.log(1.02)
_CLEAR_LOSS = math.log(1.05)  # of a policy's efficiency, from one version to the next
_CLEAR_RULE_GAIN = math.log(1.05)  # of a simple rule over a policy that had enough timings
_FEW_ROWS = 300  # about what a smoke tier gives a family
_MIN_NEW_ROWS = 500  # with fewer, a warm start is mostly a rough copy of its prior
# New timings contradict the history if the policy that they give is this much slower on it. A new
# version may well change which config is best, so it is allowed more.
_CONTRADICTION, _CONTRADICTION_OF_NEW_VERSION = math.log(1.05), math.log(1.3)
_COLLAPSE = 0.9  # of the current policy's last score
_MIN_FALLS = 3  # problems; fewer may be outliers


class PromotionDecision(NamedTuple):
    policy_set: PolicySet
    verdict: str  # promoted, rejected, kept, extended or held
    reason: str


def decide_promotion(
    context: TrainingContext,
    current: PolicySet | None,
    pinned: bool = False,
    settled_at: dt.datetime | None = None,
) -> list[PromotionDecision]:
    """Return the decisions to record, in order. The last one holds the policy set to use.

    The timings that were stored by `settled_at` are the history, which newer ones may contradict.
    """

    def adopted(policy_set: PolicySet, verdict: str, reason: str) -> PromotionDecision:
        return PromotionDecision(with_measured_winners(policy_set, context), verdict, reason)

    if has_solutions(context.timings.family):
        return [_decide_solutions(context, current, pinned)]
    candidate, origin = _best_candidate(context, current)
    if current is None:
        return [adopted(candidate, "promoted", f"the family's first policy{origin}")]
    rescored, unsafe = context.scored(current), current.unsafe_variants(context.timings.wrong)
    if pinned and not unsafe:  # not even a pin keeps a kernel that gave a wrong result
        kept = PromotionDecision(rescored, "kept", "pinned")
        if not set(current.winner_loads or ()) <= set(context.loads):
            kept = adopted(rescored, "kept", "pinned")
        rejected = PromotionDecision(candidate, "rejected", f"{current.id} is pinned")
        return [kept] if candidate.id == current.id else [rejected, kept]

    is_same = candidate.id == current.id
    promoted, reason = False, "the same training data" if is_same else f"{current.id} is pinned"
    if not pinned and not is_same:
        promoted, reason = _should_promote(context, candidate, rescored)
    refused = PromotionDecision(candidate, "rejected", reason)
    is_suspect = not pinned and (promoted or _has_collapsed(current, rescored))
    if (
        is_suspect
        and settled_at
        and (doubt := _contradiction(context, candidate, current, settled_at))
    ):
        refused = PromotionDecision(candidate, "held", f"{reason}, but {doubt}")
        if not unsafe:  # nothing is taken from these timings: no scores and no winners
            unchanged = replace(current, default=context.default)
            return [refused, PromotionDecision(unchanged, "kept", f"{candidate.id} is held")]
    elif promoted:
        return [adopted(candidate, "promoted", reason + origin)]
    elif is_same:
        return [adopted(rescored, "kept", reason)]

    # Keep the current policies, but take the new ones for missing or unsafe variants.
    policies = {v: policy for v, policy in current.policies.items() if v not in unsafe}
    missing = sorted(candidate.policies.keys() - policies.keys())
    if not missing and not unsafe:
        return [refused, adopted(rescored, "kept", f"{candidate.id} is no better: {reason}")]
    policies |= {variant: candidate.policies[variant] for variant in missing}
    merged = replace(
        current,
        id=stable_hash(current.id, candidate.id),
        policies=dict(sorted(policies.items())),
        training_loads=sorted({*(current.training_loads or ()), *context.training_loads}),
    )
    changed = ", ".join(variant.name for variant in sorted({*missing, *unsafe}))
    reason = f"{current.id}, with {candidate.id} where it had no safe policy: {changed}"
    return [refused, adopted(context.scored(merged), "extended", reason)]


def _decide_solutions(
    context: TrainingContext, current: PolicySet | None, pinned: bool
) -> PromotionDecision:
    """Take a library's measured solutions. Not even a pin keeps those of an earlier build."""
    candidate = with_measured_winners(context.new_policy_set(), context)
    if not current or current.data.versions != candidate.data.versions:
        reason = f"the solutions of {candidate.data.versions[0]}, which hold for no other build"
        return PromotionDecision(candidate, "promoted", reason)
    if pinned and not current.unsafe_variants(context.timings.wrong):
        return PromotionDecision(current, "kept", "pinned")
    if candidate.id == current.id:
        return PromotionDecision(candidate, "kept", "the same training data")
    return PromotionDecision(candidate, "promoted", "more solutions are timed")


def _rule_wins(context: TrainingContext, name: str | None, result: PickComparison) -> bool:
    """Return whether a rule has beaten a learned policy.

    On a handful of problems, one of several rules is often a little ahead by luck. So it needs a
    larger gain, unless it is the user's default or the model has had little to learn from.
    """
    model = context.stored_model.model
    has_few_rows = model.rows + model.prior_rows < _FEW_ROWS
    min_gain = _CLEAR_GAIN if name == "default" or has_few_rows else _CLEAR_RULE_GAIN
    return result.is_better or (name is not None and result.gain > min_gain)


def _rules_that_beat(context: TrainingContext, policy_set: PolicySet) -> list[str]:
    """Return the names of the baselines that pick better than the policy set, best first."""
    picks = context.audit_picks(policy_set)
    gains = {
        name: result.gain
        for name, rule_picks in context.method_picks.items()
        if name != "model" and (result := context.compare(rule_picks, picks, context.own_audit))
        if _rule_wins(context, name, result)
    }
    return sorted(gains, key=gains.__getitem__, reverse=True)


def _beats_rule(context: TrainingContext, policy_set: PolicySet, name: str) -> bool:
    result = context.compare(context.audit_picks(policy_set), context.method_picks[name])
    return result is not None and result.gain > 0


def _best_candidate(context: TrainingContext, current: PolicySet | None) -> tuple[PolicySet, str]:
    """Return the learned policy set, or a rule that beats it with a clause that says so."""
    best = learned = context.new_policy_set()
    origin = ""
    for name in _rules_that_beat(context, learned):
        if name not in _rules_that_beat(context, best):
            continue
        if current and current.id == context.rule_id(name):
            tabled = current
        elif current and _beats_rule(context, current, name):
            continue  # it cannot be promoted, so its tables need not be fitted
        else:
            tabled = context.with_rule(learned, name)
        # The tables only approximate some rules, so it is they that must win.
        picks = context.audit_picks(tabled)
        if (result := context.compare(picks, context.audit_picks(best))) and result.gain > 0:
            over_learned = context.compare(picks, context.audit_picks(learned)) or result
            best, origin = (
                tabled,
                f"; it is the rule {name}: {over_learned} against the learned one",
            )
    return best, origin


def _should_promote(
    context: TrainingContext, candidate: PolicySet, current: PolicySet
) -> tuple[bool, str]:
    """Return whether the candidate should replace the current policy set, and the reason."""
    if not current.data.audits_held_out:
        return True, f"{current.id} was trained on audit problems, for want of others"
    is_scored = candidate.scores["policy"].geomean is not None
    if current.scores["policy"].geomean is not None and not is_scored:
        return False, f"it has no score, and {current.id} has one"
    if reason := _new_version_wins(context, candidate, current):
        return True, reason
    current_picks = context.audit_picks(current)
    if result := context.compare(context.audit_picks(candidate), current_picks):
        reason = f"{result} against {current.id}"
        if _rule_wins(context, candidate.rule, result) or (
            current.rule and result.gain > _CLEAR_GAIN
        ):
            return True, reason
        if (
            not result.is_better
            and result.gain > 0
            and (rules := _rules_that_beat(context, current))
        ):
            return True, f"{reason}, which the rule {rules[0]} beats"
        return result.is_better, reason
    # If the new version has other kernels, the current policy's score is of the old version only.
    if context.score(current_picks, in_use_only=is_scored).geomean is None:
        rows = context.stored_model.model.rows
        if context.has_new_version and rows < _MIN_NEW_ROWS and _can_serve(context, current):
            return False, f"they cannot be compared, and the new version has only {rows:,} timings"
        return True, f"{current.id} has no score to defend, and this one has newer data"
    return False, f"too few audit problems have both its picks and those of {current.id} timed"


def _new_version_wins(context: TrainingContext, candidate: PolicySet, current: PolicySet) -> str:
    """Return why a warm start replaces the policy of an earlier version, or else nothing.

    The earlier version's audit favours its own policy, so the new version's timings decide. A few
    must show a clear gain: where nothing has changed, they give a slightly worse policy.
    """
    if not context.has_new_version or set(candidate.data.versions) <= set(current.data.versions):
        return ""
    picks = context.audit_picks(candidate), context.audit_picks(current)
    if result := context.compare(*picks, context.own_audit):
        reason = f"{result} of the new version, against {current.id}"
        if result.is_better or result.gain > _CLEAR_GAIN:
            return reason
        # With this many timings little is lost if nothing has changed, so the old policy must win.
        rows = len(context.timings.training.filter(age=0, disturbed=False))
        if rows >= _MIN_NEW_ROWS and result.gain + result.margin > 0:
            return f"it has {rows:,} new timings, and is not shown to be slower: {reason}"
        # A small audit often misses a real gain, so a predicted one stands unless it is refuted.
        gain = context.predicted_slowdown(candidate, current)
        if gain > _CLEAR_GAIN and result.gain + result.margin > gain:
            return f"a predicted {math.expm1(gain):+.1%}, which fits {reason}"
        return ""
    # Few problems have both picks timed. Then the models are compared, if none has lost a kernel.
    if not _can_serve(context, current):
        if context.stored_model.model.rows < _MIN_NEW_ROWS:
            return ""
        return f"{current.id} picks kernels that the new version has not run"
    gain, held_out = context.predicted_slowdown(candidate, current), context.gain_over_prior()
    if gain > _CLEAR_GAIN and held_out and held_out.is_better:
        return (
            f"a predicted {math.expm1(gain):+.1%} against {current.id} on the new version, where "
            f"its model beats the earlier one by {held_out}"
        )
    # With no audit, the current policy is scored on the new timings, which it never learned from.
    if held_out is None and gain > _CLEAR_LOSS:
        times = times_by_problem(context.timings.training.filter(age=0, disturbed=False))
        now = score_picks(current.learned_picks(times), times, context.call_counts, context.wide)
        if now.geomean and math.log((current.score.geomean or 1) / now.geomean) > _CLEAR_LOSS:
            return (
                f"a predicted {math.expm1(gain):+.1%} against {current.id}, which scores only "
                f"{now.geomean:.3f} on {now.scored} problems of the new version"
            )
    return ""


def _can_serve(context: TrainingContext, policy_set: PolicySet) -> bool:
    """Return whether the newest model still offers every kernel of the policies that it covers."""
    offered = context.stored_model.model.candidates
    shared = policy_set.policies.keys() & offered
    return bool(shared) and all(
        {*policy_set.policies[variant].kernels} <= {kernel.config for kernel in offered[variant]}
        for variant in shared
    )


def _has_collapsed(before: PolicySet, after: PolicySet) -> bool:
    old, new = before.scores["policy"].geomean, after.scores["policy"].geomean
    return bool(old and new and new < _COLLAPSE * old)


def _contradiction(
    context: TrainingContext, candidate: PolicySet, current: PolicySet, settled_at: dt.datetime
) -> str | None:
    """Return a clause on how the timings since `settled_at` contradict the earlier ones, if so."""
    history = context.audit_until(settled_at)
    picks, start = context.audit_picks(current), "the new timings contradict the earlier ones"
    is_new_version = not set(candidate.data.versions) <= set(current.data.versions)
    limit = _CONTRADICTION_OF_NEW_VERSION if is_new_version else _CONTRADICTION
    loss = context.compare(picks, context.audit_picks(candidate), history)
    if loss and loss.is_better and loss.gain > limit:
        return f"{start}, by which it is slower: {loss}"
    # A candidate that is no worse must not let such timings pass into the history either.
    # Only the same instances count: a faster config that is newly timed contradicts nothing.
    latest, falls = context.audit.times_for(picks), []
    for problem, before in history.times_for(picks).items():
        pick, after = picks.get(problem), latest.get(problem, {})
        if pick and pick in before and before.keys() <= after.keys():
            old, new = (min(t[c] for c in before) / t[pick] for t in (before, after))
            falls.append(new / old < min(_COLLAPSE, math.exp(-limit)))
    if sum(falls) >= max(_MIN_FALLS, len(falls) / 3):
        return f"{start}: the pick in use fell behind on {sum(falls)} of {len(falls)} problems"
    return None
