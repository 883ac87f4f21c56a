"""The recorded policies: which is current, and going back to another. Needs no learner."""

from collections.abc import Iterable
from dataclasses import replace

from tilewright.core.errors import TilewrightError
from tilewright.core.files import file_lock
from tilewright.core.log import log
from tilewright.core.targets import Target
from tilewright.learning.evaluation.safety import unsafe_variants
from tilewright.policy.policy_set import PolicySet
from tilewright.warehouse import queries, store
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.project import Project


def current_policy_sets(project: Project, target: str) -> list[PolicySet]:
    with connect_readonly(project.home) as connection:
        return list(map(PolicySet.from_text, queries.current_policies(connection, target).values()))


def trained_policy_sets(project: Project, target: Target) -> list[PolicySet]:
    if heuristics := current_policy_sets(project, target.name):
        return heuristics
    raise TilewrightError(
        f"Nothing is trained for {target.name} yet. Run `tilewright train --target {target.name}`."
    )


def warn_of_wrong_kernels(project: Project, heuristics: Iterable[PolicySet]) -> None:
    """Training drops such a kernel, but a pin or an import since then can leave it in use."""
    with connect_readonly(project.home) as connection:
        for heuristic in heuristics:
            target, family = heuristic.target.name, heuristic.family
            wrong = queries.wrong_instances(connection, target, family)
            if unsafe := unsafe_variants(heuristic, wrong):
                log.warning(
                    f"{family} can pick a kernel that gave a wrong result, for "
                    f"{', '.join(variant.name for variant in sorted(unsafe))}. "
                    f"Run `tilewright train --target {target}`."
                )


def record_verdicts(
    project: Project, target: str, decisions: Iterable[tuple[PolicySet, str, str]]
) -> None:
    """Append each (heuristic, verdict, reason) that the history does not already say."""
    rows = []
    with connect_readonly(project.home) as connection:
        current = queries.current_policies(connection, target)
        for heuristic, verdict, reason in decisions:
            text, family = heuristic.to_text(), heuristic.family
            known = current.get(family)
            if verdict == "rejected":
                known = queries.policy_document(connection, target, family, heuristic.id)
            if text != known or verdict in ("pinned", "unpinned"):
                rows.append((heuristic.op, family, heuristic.id, verdict, reason, text))
    if rows:
        store.add_policies(project.home, target, rows)


def pin(project: Project, target: Target, policy: str) -> PolicySet:
    """Make a recorded policy current, and keep it so. `policy` is its id, or how that starts."""
    with connect_readonly(project.home) as connection:
        history = queries.policy_history(connection, target.name)
    fits = history.filter(history["policy_id"].str.starts_with(policy))
    if (count := fits["policy_id"].n_unique()) != 1:
        raise TilewrightError(
            f"{count} policies of {target.name} have an id that starts with {policy!r}. "
            "`tilewright policy list` shows them."
        )
    return _record_manual_verdict(
        project, target, fits["family"][0], fits["policy_id"][0], "pinned"
    )


def roll_back(project: Project, target: Target, family: str) -> PolicySet:
    """Pin the policy that was in use before the current one first was."""
    with connect_readonly(project.home) as connection:
        history = queries.policy_history(connection, target.name).filter(family=family)
    used = history.filter(history["verdict"] != "rejected")["policy_id"]
    in_order = used.unique(maintain_order=True).to_list()
    if not (position := in_order.index(used[-1])):
        raise TilewrightError(f"{family} on {target.name} has no earlier policy to go back to.")
    return _record_manual_verdict(project, target, family, in_order[position - 1], "pinned")


def unpin(project: Project, target: Target, heuristic: PolicySet) -> PolicySet:
    with connect_readonly(project.home) as connection:
        if heuristic.family not in queries.pinned_families(connection, target.name):
            raise TilewrightError(f"{heuristic.family} on {target.name} is not pinned.")
    return _record_manual_verdict(project, target, heuristic.family, heuristic.id, "unpinned")


def _record_manual_verdict(
    project: Project, target: Target, family: str, name: str, verdict: str
) -> PolicySet:
    with file_lock(project.home.lock(f"training-{target.name}")):
        with connect_readonly(project.home) as connection:
            document = queries.policy_document(connection, target.name, family, name)
        assert document is not None
        [current] = (h for h in current_policy_sets(project, target.name) if h.family == family)
        heuristic = replace(PolicySet.from_text(document), model_id=current.model_id)
        record_verdicts(project, target.name, [(heuristic, verdict, "by the user")])
    warn_of_wrong_kernels(project, [heuristic])
    return heuristic
