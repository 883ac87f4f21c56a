"""Defines the `compile` command."""

from pathlib import Path
from typing import Any

import click

from tilewright.cli import options
from tilewright.cli.run import date_flag, run_from_flags, sampling_flags


@click.command("compile")
@date_flag
@sampling_flags
@click.option("-o", "--output", type=options.FOLDER, required=True, help="A folder.")
def compile_(output: Path, **flags: Any) -> None:
    """Build the code objects (.hsaco, .cubin) of a sample of the tier, with no device present."""
    from tilewright.workflows.daily.compile import compile_tier

    flags["guided_rounds"] = 0
    click.echo(compile_tier(run_from_flags(local=False, **flags), output))
