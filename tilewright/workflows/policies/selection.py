"""Finds the policy that answers each problem given to `select`, and asks it."""

from collections.abc import Mapping, Sequence

from tilewright.core.instances import Config
from tilewright.core.log import log
from tilewright.core.ops.base import ProblemLike, Variant
from tilewright.policy.lookup import filter_by_family, only_policy_set
from tilewright.policy.policy import NO_CAPS, PolicyCaps
from tilewright.policy.policy_set import PolicySet
from tilewright.workflows.policies.history import warn_of_wrong_kernels
from tilewright.workflows.project import Project


def apply_caps(
    project: Project, policy_sets: Sequence[PolicySet], caps: PolicyCaps
) -> list[PolicySet]:
    """Return the best policies within the caps, and log what the caps cost."""
    if caps == NO_CAPS:
        warn_of_wrong_kernels(project, policy_sets)
        return list(policy_sets)
    from tilewright.workflows.policies.training import capped_policy_sets

    capped = capped_policy_sets(project, policy_sets, caps)
    for policy_set in capped:
        log.info(f"{policy_set.family}: {policy_set.findings[0]}.")
    return capped


def policy_sets_for(
    project: Project,
    policy_sets: Sequence[PolicySet],
    problems: Sequence[ProblemLike],
    caps: PolicyCaps,
) -> dict[Variant, PolicySet]:
    """Return the policy set that answers for each of the problems' variants."""
    families = {v: only_policy_set(policy_sets, v).family for v in {p.variant for p in problems}}
    needed = [policy_set for policy_set in policy_sets if policy_set.family in families.values()]
    capped = apply_caps(project, needed, caps)
    return {
        v: only_policy_set(filter_by_family(capped, family), v) for v, family in families.items()
    }


def select(
    project: Project,
    policy_sets: Mapping[Variant, PolicySet],
    problems: Sequence[ProblemLike],
    using: str,
    top: int,
    max_split_k: int | None,
) -> list[list[Config]]:
    """Return the best `top` configs for each problem."""
    policies = {
        variant: policy_set.policies[variant] for variant, policy_set in policy_sets.items()
    }
    if outside := sum(not policies[problem.variant].covers(problem.sizes) for problem in problems):
        how = "the nearest leaf picks" if using == "policy" else "the model is guessing"
        counts = f"{outside:,} of {len(problems):,}"
        log.info(f"{counts} sizes are outside the trained range; there {how}.")
    if stuck := sum(not policies[p.variant].has_legal_config(p.sizes) for p in problems):
        log.warning(
            f"No config is known to work at {stuck:,} of {len(problems):,} sizes: each one failed, "
            "or was never offered, at like sizes. Check the pick before you use it."
        )

    def by_model() -> list[list[Config]]:
        from tilewright.workflows.policies.model_queries import rank_by_model

        return rank_by_model(project, policy_sets, problems, top, max_split_k)

    if using == "model":
        return by_model()
    picks = [policies[problem.variant].rank(problem.sizes, top) for problem in problems]
    if short := sum(len(configs) < top for configs in picks):
        shortage = (
            f"The policy has fewer than {top:,} configs for {short:,} of {len(picks):,} sizes"
        )
        if any(policy.limits.max_configs for policy in policies.values()):
            log.info(f"{shortage}.")  # the model's would be kernels that are not shipped
            return picks
        others = by_model()
        log.info(f"{shortage}; the model's best follow them.")
        picks = [list(dict.fromkeys(a + b))[:top] for a, b in zip(picks, others, strict=True)]
    return picks
