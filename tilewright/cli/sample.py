"""The `sample` command."""

import datetime as dt
from pathlib import Path
from typing import Any

import click

from tilewright.cli import options


@click.command()
@click.option("--space", type=options.FILE, required=True, help="A CK config, or a table of rows.")
@click.option("--budget", type=options.COUNT, required=True, help="How many rows to choose.")
@click.option(
    "--date", type=options.ANY_DATE, default=dt.date.today, help="Sets the seed.  [default: today]"
)
@click.option("--seed", type=options.SEED, help="Use this seed instead of the date's.")
@click.option(
    "--exclude", type=options.FILE, multiple=True, help="Avoid this manifest's rows. Repeatable."
)
@click.option("--target", help="Apply CK's validity rules for this target's architecture.")
@click.option("--op", default="gemm_universal", help="The op to write in the manifest.")
@click.option(
    "--dtype", type=options.DTYPE, default="fp16", show_default=True, help="The input type."
)
@click.option(
    "--layout", type=options.LAYOUT, default="rcr", show_default=True, help="The matrix layout."
)
@click.option(
    "-o", "--output", type=options.FOLDER, required=True, help="The folder for the manifest."
)
def sample(output: Path, date: dt.date, **flags: Any) -> None:
    """Choose a well-spread sample of a table or of a Composable Kernel (CK) config.

    No warehouse or device is needed.
    """
    from tilewright.workflows.sample_table import sample_space

    click.echo(sample_space(date=date, folder=output, **flags))
