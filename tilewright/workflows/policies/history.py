"""Reads the recorded policies, and pins or rolls back the one in use. Needs no learner."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tilewright.core.errors import TilewrightError
from tilewright.core.files import file_lock
from tilewright.core.log import log
from tilewright.core.targets import Target
from tilewright.policy.lookup import filter_by_family
from tilewright.policy.policy_set import PolicySet
from tilewright.warehouse import queries
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.project import Project


def current_policy_sets(project: Project, target: str) -> list[PolicySet]:
    with connect_readonly(project.home) as connection:
        return list(map(PolicySet.from_text, queries.current_policies(connection, target).values()))


def trained_policy_sets(
    project: Project, target: str | None, family: str | None = None
) -> list[PolicySet]:
    """Return the policy sets in use for a target that a user names, or say why there are none."""
    name = project.target_with_results(target).name
    if policy_sets := current_policy_sets(project, name):
        return filter_by_family(policy_sets, family)
    raise TilewrightError(
        f"Nothing is trained for {name} yet. Run `tilewright train --target {name}`."
    )


def warn_of_wrong_kernels(project: Project, policy_sets: Sequence[PolicySet]) -> None:
    """Warn of policies that can pick a kernel that has given a wrong result.

    Training drops such a kernel, but a pin or a later import can leave it in use.
    """
    target = policy_sets[0].target.name
    with connect_readonly(project.home) as connection:
        wrong = queries.wrong_instances_by_family(connection, target)
    for policy_set in policy_sets:
        if unsafe := policy_set.unsafe_variants(wrong.get(policy_set.family, ())):
            log.warning(
                f"{policy_set.family} can pick a kernel that gave a wrong result, for "
                f"{', '.join(variant.name for variant in sorted(unsafe))}. "
                f"Run `tilewright train --target {target}`."
            )


def record_verdicts(
    project: Project, target: str, decisions: Iterable[tuple[PolicySet, str, str]]
) -> None:
    """Record each (policy set, verdict, reason), unless the history already says the same."""
    rows = []
    with connect_readonly(project.home) as connection:
        current = queries.current_policies(connection, target)
        for policy_set, verdict, reason in decisions:
            text, family = policy_set.to_text(), policy_set.family
            known = current.get(family)
            if verdict == "rejected":
                known = queries.policy_document(connection, target, family, policy_set.id)
            if text != known or verdict in ("pinned", "unpinned"):
                rows.append((policy_set.op, family, policy_set.id, verdict, reason, text))
    if rows:
        from tilewright.warehouse import store  # it imports Polars, which `select` does not need

        store.add_policies(project.home, target, rows)


def pin(project: Project, target: Target, policy: str) -> PolicySet:
    """Make a recorded policy current until it is unpinned. `policy` is its id, or a prefix."""
    with connect_readonly(project.home) as connection:
        history = queries.policy_history(connection, target.name)
    matches = history.filter(history["policy_id"].str.starts_with(policy))
    if (count := matches["policy_id"].n_unique()) != 1:
        raise TilewrightError(
            f"{count} policies of {target.name} have an id that starts with {policy!r}. "
            "`tilewright policy list` shows them."
        )
    return _record_manual_verdict(
        project, target, matches["family"][0], matches["policy_id"][0], "pinned"
    )


def roll_back(project: Project, target: Target, family: str) -> PolicySet:
    """Pin the policy that was in use before the current one was first adopted."""
    with connect_readonly(project.home) as connection:
        history = queries.policy_history(connection, target.name).filter(family=family)
    used = history.filter(history["verdict"] != "rejected")["policy_id"]
    in_order = used.unique(maintain_order=True).to_list()
    if not (position := in_order.index(used[-1])):
        raise TilewrightError(f"{family} on {target.name} has no earlier policy to go back to.")
    return _record_manual_verdict(project, target, family, in_order[position - 1], "pinned")


def unpin(project: Project, target: Target, policy_set: PolicySet) -> PolicySet:
    with connect_readonly(project.home) as connection:
        if policy_set.family not in queries.pinned_families(connection, target.name):
            raise TilewrightError(f"{policy_set.family} on {target.name} is not pinned.")
    return _record_manual_verdict(project, target, policy_set.family, policy_set.id, "unpinned")


def _record_manual_verdict(
    project: Project, target: Target, family: str, name: str, verdict: str
) -> PolicySet:
    with file_lock(project.home.lock(f"training-{target.name}")):
        with connect_readonly(project.home) as connection:
            document = queries.policy_document(connection, target.name, family, name)
        assert document is not None
        [current] = (h for h in current_policy_sets(project, target.name) if h.family == family)
        policy_set = replace(PolicySet.from_text(document), model_id=current.model_id)
        record_verdicts(project, target.name, [(policy_set, verdict, "by the user")])
    warn_of_wrong_kernels(project, [policy_set])
    return policy_set
