"""The `train` and `export` commands."""

from pathlib import Path
from typing import Any

import click

from tilewright.cli import options
from tilewright.core.instances import Config
from tilewright.exports import EXPORTERS


@click.command()
@options.trained_target
@click.option(
    "--default",
    type=options.CONFIG,
    help="The config that you launch today, as tile_m=128,tile_n=128,... It is remembered, and "
    "scored beside the policy.",
)
@click.option("--family", help="The family that --default belongs to.  [default: all that have it]")
def train(target: str | None, default: Config | None, family: str | None) -> None:
    """Fit models to what is stored, then distil, score, promote and export their policies."""
    if family and not default:
        raise click.UsageError("--family says whose --default it is. Every family is trained.")
    from tilewright.workspace import Workspace

    policies = Workspace().train(target, default=default.axes if default else None, family=family)

    from tilewright.workflows.daily.summary import training_report
    from tilewright.workflows.project import Project

    click.echo(training_report(Project.open(), policies[0].target))


@click.command()
@click.argument("kind", type=click.Choice(list(EXPORTERS)))
@options.trained_target
@click.option("--family", help="Only this family.")
@click.option("-o", "--output", type=options.FOLDER, default=".", help="A folder.  [default: .]")
@options.policy_caps
def export(kind: str, output: Path, **flags: Any) -> None:
    """Write a target's policies for a library to use.

    cpp, python and json pick exactly as `select` does. The others approximate it, in a library's
    own format, and state their own efficiency.
    """
    from tilewright.workspace import Workspace

    click.echo("\n".join(map(str, Workspace().export(kind, output, **flags))))
