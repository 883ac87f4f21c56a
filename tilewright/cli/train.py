"""The `train` command."""

import click

from tilewright.cli import options
from tilewright.core.instances import Config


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
