"""Reads the recorded policies, and pins or rolls back the one in use. Needs no learner."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tilewright.core.errors import TilewrightError
from tilewright.core.files import file_lock
from tilewright.core.log import log
from tilewright.core.targets import Target
from tilewright.policy.lookup import filter_by_family
from tilewright.policy.policy_set import PolicySet
from tilewright.warehouse import queries, training_queries
from tilewright.warehouse.reading import connect_readonly
from tilewright.warehouse.schema import Connection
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
    project: Project, target: str, decisions: Sequence[tuple[PolicySet, str, str]]
) -> None:
    """Record each (policy set, verdict, reason), unless the history already says the same."""
    with connect_readonly(project.home) as connection:
        current = queries.current_policies(connection, target)
        was_held = training_queries.held_policies(connection, target)
        is_held = {each.family: each.id for each, verdict, _ in decisions if verdict == "held"}

        def is_news(policy_set: PolicySet, verdict: str) -> bool:
            family, text = policy_set.family, policy_set.to_text()
            if verdict == "rejected":
                return text != queries.policy_document(connection, target, family, policy_set.id)
            if verdict in ("held", "kept"):
                has_changed = verdict == "kept" and text != current.get(family)
                return has_changed or was_held.get(family) != is_held.get(family)
            return True

        news = [decision for decision in decisions if is_news(*decision[:2])]
    # A hold is open only while it is among its family's latest verdicts.
    families = {policy_set.family for policy_set, _, _ in news}
    rows = [
        (each.op, each.family, each.id, verdict, reason, each.to_text())
        for each, verdict, reason in decisions
        if (each, verdict, reason) in news or (verdict == "held" and each.family in families)
    ]
    if rows:
        from tilewright.warehouse import store  # it imports Polars, which `select` does not need

        store.add_policies(project.home, target, rows)


def retire(project: Project, target: str, policy_sets: Iterable[PolicySet]) -> None:
    """Take policies out of use. If the target has no other, remove its exports from the home."""
    reason = "it has no timings left that can be learned from"
    if decisions := [(policy_set, "retired", reason) for policy_set in policy_sets]:
        if len(decisions) == len(current_policy_sets(project, target)):
            shutil.rmtree(project.home.exports(target), ignore_errors=True)
        record_verdicts(project, target, decisions)
        for policy_set, _, _ in decisions:
            log.info(f"{policy_set.family} on {target} leaves the exports: {reason}.")


def retire_emptied_targets(project: Project) -> None:
    """Retire the policies of the targets whose results are all withdrawn."""
    with connect_readonly(project.home) as connection:
        targets = training_queries.targets_without_results(connection)
    for target in targets:
        with file_lock(project.home.lock(f"training-{target}")):
            retire(project, target, current_policy_sets(project, target))


def learned_from_withdrawn(connection: Connection, policy_set: PolicySet) -> bool:
    """Return whether a load that the policies were trained on has since been withdrawn."""
    target = policy_set.target.name
    if policy_set.training_loads is None:  # which loads is unknown, so any may have been one
        return training_queries.predates_a_withdrawal(connection, target, policy_set.id)
    stored = training_queries.stored_loads(connection, target, policy_set.family)
    return not set(policy_set.training_loads) <= stored


def last_untainted(
    connection: Connection, target: str, family: str, before: str | None = None
) -> PolicySet | None:
    """Return the newest policy set that has been in use and learned from no withdrawn rows.

    With `before`, it must have been adopted before the policy of that id first was.
    """
    names = training_queries.adopted_policies(connection, target, family)
    earlier = (
        _stored(connection, target, family, name)
        for name in reversed(names[: names.index(before) if before else None])
    )
    return next((each for each in earlier if not learned_from_withdrawn(connection, each)), None)


def _stored(connection: Connection, target: str, family: str, name: str) -> PolicySet:
    document = queries.policy_document(connection, target, family, name)
    assert document is not None
    return PolicySet.from_text(document)


def pin(project: Project, target: Target, policy: str) -> PolicySet:
    """Make a recorded policy current until it is unpinned. `policy` is its id, or a prefix."""
    with connect_readonly(project.home) as connection:
        history = queries.policy_history(connection, target.name)
    matches = history.filter(history["policy_id"].str.starts_with(policy))
    if (count := matches["policy_id"].n_unique()) != 1:
        raise TilewrightError(
            f"{f'{count} policies' if count else 'No policy'} of {target.name} "
            f"{'have' if count else 'has'} an id that starts with {policy!r}. "
            "`tilewright policy list` shows them."
        )
    return _record_manual_verdict(
        project, target, matches["family"][0], matches["policy_id"][0], "pinned"
    )


def roll_back(project: Project, target: Target, family: str) -> PolicySet:
    """Pin the policy that was in use before the current one was first adopted."""
    [current] = trained_policy_sets(project, target.name, family)
    with connect_readonly(project.home) as connection:
        earlier = last_untainted(connection, target.name, family, before=current.id)
    if not earlier:
        raise TilewrightError(
            f"{family} on {target.name} has no earlier policy to go back to, except any that "
            "learned from withdrawn rows."
        )
    return _record_manual_verdict(project, target, family, earlier.id, "pinned")


def unpin(project: Project, target: Target, policy_set: PolicySet) -> PolicySet:
    with connect_readonly(project.home) as connection:
        if policy_set.family not in queries.pinned_families(connection, target.name):
            raise TilewrightError(f"{policy_set.family} on {target.name} is not pinned.")
    return _record_manual_verdict(project, target, policy_set.family, policy_set.id, "unpinned")


def accept(project: Project, target: Target, family: str | None = None) -> PolicySet:
    """Promote the policy that is held for a look. `family` is needed only if several are."""
    with connect_readonly(project.home) as connection:
        held = training_queries.held_policies(connection, target.name)
    families = [name for name in sorted(held) if family in (None, name)]
    if not families:
        raise TilewrightError(f"No policy of {family or target.name} is held for a look.")
    if len(families) > 1:
        raise TilewrightError(f"Give --family: one of {', '.join(families)}.")
    return _record_manual_verdict(project, target, families[0], held[families[0]], "promoted")


def _record_manual_verdict(
    project: Project, target: Target, family: str, name: str, verdict: str
) -> PolicySet:
    with file_lock(project.home.lock(f"training-{target.name}")):
        with connect_readonly(project.home) as connection:
            policy_set = _stored(connection, target.name, family, name)
            if verdict != "unpinned" and learned_from_withdrawn(connection, policy_set):
                raise TilewrightError(
                    f"{name} learned from rows that are withdrawn, so it cannot be used. "
                    f"Run `tilewright train --target {target.name}`."
                )
            loads = training_queries.loads_by_family(connection, target.name).get(family, ())
        if not set(policy_set.winner_loads or ()) <= set(loads):
            policy_set = policy_set.without_winners()
        current = {each.family: each for each in current_policy_sets(project, target.name)}
        if verdict != "promoted" and family in current:
            policy_set = replace(policy_set, model_id=current[family].model_id)
        record_verdicts(project, target.name, [(policy_set, verdict, "by the user")])
    warn_of_wrong_kernels(project, [policy_set])
    return policy_set
