"""The `report` command."""

import datetime as dt
from pathlib import Path

import click

from tilewright.cli import options


@click.command()
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    help="An .html file, or a folder.  [default: report.html in the home]",
)
@click.option("--target", type=options.LABEL, help="Report on this target only.  [default: all]")
@click.option(
    "--date", type=options.DATE, help="The day to describe.  [default: each target's latest]"
)
def report(output: Path | None, target: str | None, date: dt.date | None) -> None:
    """Write one HTML page that works offline, and print its path.

    It shows what changed on a day, regressions, policy efficiency, maps of tile and split-K, a
    roofline, coverage and failures.
    """
    from tilewright.workflows.project import Project
    from tilewright.workflows.report import write_report

    click.echo(write_report(Project.open(), output, target, date))
