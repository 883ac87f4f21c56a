"""The `policy list`, `pin`, `rollback` and `unpin` commands."""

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
    """List every policy with its verdict, pin one, or go back to an earlier one."""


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

    project, found = _open(target)
    unpinned = history.unpin(project, found, _current(project, found, family))
    click.echo(
        f"{unpinned.family} on {found.name} uses {unpinned.id} until a better one is trained."
    )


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


def _export_and_print(project: "Project", pinned: "PolicySet") -> None:
    from tilewright.workflows.policies.export import refresh_exports

    refresh_exports(project, pinned.target.name)
    click.echo(f"{pinned.family} on {pinned.target.name} is pinned to {pinned.id}, and exported.")
