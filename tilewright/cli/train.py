"""`train` and `export`."""

from pathlib import Path

import click

from tilewright.cli import options
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.log import log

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
    from tilewright.workflows.project import Project

    project = Project.open()
    found = project.target_with_results(target)

    from tilewright.pipelines.jobs import training_job
    from tilewright.pipelines.launch import launch
    from tilewright.workflows.daily.summary import training_report
    from tilewright.workflows.policies.history import current_policy_sets
    from tilewright.workflows.policies.training import find_default

    defaults = find_default(project, found, default, family) if default else {}
    config = {"policy": {"config": {"defaults": {name: c.key for name, c in defaults.items()}}}}
    launch(project, training_job.name, {"ops": config}, found.name, [found.name])
    if not current_policy_sets(project, found.name):
        raise TilewrightError(
            f"{found.name} has results, but none to learn from: that takes valid timings of a "
            "family with a config, and a kernel that never gave a wrong result."
        )
    click.echo(training_report(project, found.name))


@click.command()
@click.argument("kind", type=click.Choice(["cpp", "python", "json", *_SUITS]))
@options.trained_target
@click.option("--family", help="Only this family.")
@click.option("-o", "--output", type=options.FOLDER, default=".", help="A folder.  [default: .]")
@options.policy_caps
def export(
    kind: str, target: str | None, family: str | None, output: Path, **caps: int | None
) -> None:
    """Write a target's policies for a library to use.

    cpp, python and json pick exactly as `select` does. The others approximate it, in a library's
    own format, and state their own efficiency.
    """
    from tilewright.policy.policy import PolicyCaps
    from tilewright.workflows.policies import export
    from tilewright.workflows.policies.history import trained_policy_sets
    from tilewright.workflows.policies.selection import apply_caps, of_family
    from tilewright.workflows.project import Project

    project = Project.open()
    trained = trained_policy_sets(project, project.target_with_results(target))
    heuristics = apply_caps(project, of_family(trained, family), PolicyCaps(**caps))
    written = export.export(project, kind, heuristics, output)
    if not written.paths:
        names = ", ".join(heuristic.family for heuristic in heuristics)
        raise TilewrightError(f"The {kind} export is for {_SUITS[kind]}, not for {names}.")
    for summary in written.summaries:
        log.info(summary)
    click.echo("\n".join(map(str, written.paths)))
