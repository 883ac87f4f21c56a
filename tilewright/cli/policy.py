"""The `policy list`, `pin`, `rollback`, `unpin` and `accept` commands."""

from typing import TYPE_CHECKING

import click

from tilewright.cli import options
from tilewright.cli.output import print_table
from tilewright.core.errors import TilewrightError

if TYPE_CHECKING:
    from tilewright.core.targets import Target
    from tilewright.policy.policy_set import PolicySet
    from tilewright.workflows.project import Project

_family = click.option("--family", help="Needed only where the target has several.")


@click.group()
def policy() -> None:
    """List every policy with its verdict, pin one, go back to one, or accept a held one."""


@policy.command("list")
@options.trained_target
@options.table_format
def list_(target: str | None, style: str) -> None:
    """List the verdict on each policy, oldest first."""
    from tilewright.warehouse import queries
    from tilewright.warehouse.reading import connect_readonly

    project, found = _open(target)
    with connect_readonly(project.home) as connection:
        history = queries.policy_history(connection, found.name)
    print_table(history.columns, history.iter_rows(), style)


@policy.command()
@click.argument("policy_id")
@options.trained_target
def pin(policy_id: str, target: str | None) -> None:
    """Make a policy current, and keep it so through every training until `unpin`."""
    from tilewright.workflows.policies import history

    project, found = _open(target)
    _export_and_print(project, history.pin(project, found, policy_id))


@policy.command()
@options.trained_target
@_family
def rollback(target: str | None, family: str | None) -> None:
    """Pin the policy that was in use before the current one."""
    from tilewright.workflows.policies import history

    project, found = _open(target)
    current = _current(project, found, family)
    _export_and_print(project, history.roll_back(project, found, current.family))


@policy.command()
@options.trained_target
@_family
def unpin(target: str | None, family: str | None) -> None:
    """Let the next training replace the policy again, if it finds a better one."""
    from tilewright.workflows.policies import history
    from tilewright.workflows.report import update_report

    project, found = _open(target)
    unpinned = history.unpin(project, found, _current(project, found, family))
    update_report(project)
    click.echo(
        f"{unpinned.family} on {found.name} uses {unpinned.id} until a better one is trained."
    )


@policy.command()
@options.trained_target
@_family
def accept(target: str | None, family: str | None) -> None:
    """Promote the policy that is held because its timings contradict the earlier ones."""
    from tilewright.workflows.policies import history

    project, found = _open(target)
    _export_and_print(project, history.accept(project, found, family), "is moved to")


def _open(target: str | None) -> "tuple[Project, Target]":
    from tilewright.workflows.project import Project

    project = Project.open()
    return project, project.target_with_results(target)


def _current(project: "Project", target: "Target", family: str | None) -> "PolicySet":
    from tilewright.workflows.policies.history import trained_policy_sets

    matches = trained_policy_sets(project, target.name, family)
    if len(matches) > 1:
        raise TilewrightError(f"Give --family: one of {', '.join(m.family for m in matches)}.")
    return matches[0]


def _export_and_print(
    project: "Project", policy_set: "PolicySet", verb: str = "is pinned to"
) -> None:
    from tilewright.workflows.policies.export import refresh_exports
    from tilewright.workflows.report import update_report

    refresh_exports(project, policy_set.target.name)
    update_report(project)
    click.echo(
        f"{policy_set.family} on {policy_set.target.name} {verb} {policy_set.id}, and exported."
    )
