"""`policy list`, `policy pin`, `policy rollback` and `policy unpin`."""

from typing import TYPE_CHECKING

import click

from pipelines.cli import options
from pipelines.cli.output import print_table
from workloads.errors import TilewrightError

if TYPE_CHECKING:
    from flows.workspace import Workspace
    from heuristics.heuristic import Heuristic
    from workloads.targets import Target

_family = click.option("--family", help="Needed only where the target has several.")


@click.group()
def policy() -> None:
    """See every policy and its verdict; hold one, or go back to one."""


@policy.command("list")
@options.trained_target
@options.table_format
def list_(target: str | None, style: str) -> None:
    """The verdicts, oldest first."""
    from warehouse import queries
    from warehouse.reading import reading

    workspace, found = _open(target)
    with reading(workspace.home) as connection:
        history = queries.policy_history(connection, found.name)
    print_table(history.columns, history.iter_rows(), style)


@policy.command()
@click.argument("policy_id")
@options.trained_target
def pin(policy_id: str, target: str | None) -> None:
    """Make a policy current, and keep it so through every training until `unpin`."""
    from flows.picking import policies

    workspace, found = _open(target)
    _announce(workspace, policies.pin(workspace, found, policy_id))


@policy.command()
@options.trained_target
@_family
def rollback(target: str | None, family: str | None) -> None:
    """Pin the policy that was in use before the current one."""
    from flows.picking import policies

    workspace, found = _open(target)
    current = _current(workspace, found, family)
    _announce(workspace, policies.roll_back(workspace, found, current.family))


@policy.command()
@options.trained_target
@_family
def unpin(target: str | None, family: str | None) -> None:
    """Let the next training replace the policy again, if it finds a better one."""
    from flows.picking import policies

    workspace, found = _open(target)
    freed = policies.unpin(workspace, found, _current(workspace, found, family))
    click.echo(
        f"{freed.family} on {found.name} still uses {freed.id}, until a better one is trained."
    )


def _open(target: str | None) -> "tuple[Workspace, Target]":
    from flows.workspace import Workspace

    workspace = Workspace.open()
    return workspace, workspace.target_with_results(target)


def _current(workspace: "Workspace", target: "Target", family: str | None) -> "Heuristic":
    from flows.picking.policies import trained_heuristics
    from flows.picking.selecting import of_family

    fits = of_family(trained_heuristics(workspace, target), family)
    if len(fits) > 1:
        raise TilewrightError(f"Give --family: one of {', '.join(one.family for one in fits)}.")
    return fits[0]


def _announce(workspace: "Workspace", pinned: "Heuristic") -> None:
    from flows.picking.exporting import refresh_exports

    refresh_exports(workspace, pinned.target.name)
    click.echo(f"{pinned.family} on {pinned.target.name} is pinned to {pinned.id}, and exported.")
