"""`sample`."""

import datetime as dt
from pathlib import Path
from typing import Any

import click

from tilewright.cli import options


@click.command()
@click.option("--space", type=options.FILE, required=True, help="A CK config, or feasible rows.")
@click.option("--budget", type=options.COUNT, required=True)
@click.option("--date", type=options.ANY_DATE, default=dt.date.today, help="Sets the seed.")
@click.option("--seed", type=options.SEED, help="In place of the date's.")
@click.option(
    "--exclude", type=options.FILE, multiple=True, help="An earlier manifest. Repeatable."
)
@click.option("--target", help="Applies CK's validity rules for its architecture.")
@click.option("--op", default="gemm_universal", help="Written in the manifest.")
@click.option("--dtype", type=options.DTYPE, default="fp16", show_default=True)
@click.option("--layout", type=options.LAYOUT, default="rcr", show_default=True)
@click.option("-o", "--output", type=options.FOLDER, required=True, help="A folder.")
def sample(output: Path, date: dt.date, **flags: Any) -> None:
    """Choose a well-spread sample of any space. It needs no warehouse and no device."""
    from tilewright.workflows.sample_table import sample_space

    click.echo(sample_space(date=date, folder=output, **flags))
