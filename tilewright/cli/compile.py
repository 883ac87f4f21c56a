"""`compile`."""

import datetime as dt
from pathlib import Path
from typing import Any

import click

from tilewright.cli import options
from tilewright.cli.run import open_day


@click.command("compile")
@options.run_options
@options.yes_flag
@click.option("-o", "--output", type=options.FOLDER, required=True, help="A folder.")
def compile_(date: dt.date, target: str | None, yes: bool, output: Path, **flags: Any) -> None:
    """Build the code objects (.hsaco, .cubin) of a sample of the tier, with no device present."""
    from tilewright.workflows.daily.compile import compile_tier
    from tilewright.workflows.daily.resolve import RunOptions

    request = RunOptions(**{**flags, "guided_rounds": 0})
    click.echo(compile_tier(open_day(date, target, request, local=False, yes=yes), output))
