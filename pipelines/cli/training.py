"""`train` and `export`."""

from pathlib import Path

import click

from pipelines.cli import options
from workloads.errors import TilewrightError
from workloads.instances import Config
from workloads.progress import say

_SUITS = {
    "tensile": "families imported from Tensile",
    "aiter": "families imported from AITER",
    "triton": "GEMM families with tile, warps and stages axes",
}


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
    from flows.workspace import Workspace

    workspace = Workspace.open()
    found = workspace.target_with_results(target)

    from flows.days.summary import training_report
    from flows.picking.learning import find_default
    from flows.picking.policies import current_heuristics
    from pipelines.jobs import training_job
    from pipelines.launching import launch

    defaults = find_default(workspace, found, default, family) if default else {}
    config = {"policy": {"config": {"defaults": {name: c.key for name, c in defaults.items()}}}}
    launch(workspace, training_job.name, {"ops": config}, found.name, [found.name])
    if not current_heuristics(workspace, found.name):
        raise TilewrightError(
            f"{found.name} has results, but none to learn from: that takes valid timings of a "
            "family with a config, and a kernel that never gave a wrong result."
        )
    click.echo(training_report(workspace, found.name))


@click.command()
@click.argument("kind", type=click.Choice(["cpp", "python", "json", *_SUITS]))
@options.trained_target
@click.option("--family", help="Only this family.")
@click.option("-o", "--output", type=options.FOLDER, default=".", help="A folder.  [default: .]")
@options.limits
def export(
    kind: str, target: str | None, family: str | None, output: Path, **caps: int | None
) -> None:
    """Write a target's policies for a library to use.

    cpp, python and json pick exactly as `select` does. The others approximate it, in a library's
    own format, and state their own efficiency.
    """
    from flows.picking import exporting
    from flows.picking.policies import trained_heuristics
    from flows.picking.selecting import of_family, under_limits
    from flows.workspace import Workspace
    from heuristics.policy import Limits

    workspace = Workspace.open()
    trained = trained_heuristics(workspace, workspace.target_with_results(target))
    heuristics = under_limits(workspace, of_family(trained, family), Limits(**caps))
    written = exporting.export(workspace, kind, heuristics, output)
    if not written.paths:
        names = ", ".join(heuristic.family for heuristic in heuristics)
        raise TilewrightError(f"The {kind} export is for {_SUITS[kind]}, not for {names}.")
    for summary in written.summaries:
        say(summary)
    click.echo("\n".join(map(str, written.paths)))
