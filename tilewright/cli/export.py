"""The `export` command."""

from pathlib import Path
from typing import Any

import click

from tilewright.cli import options
from tilewright.exports import EXPORTERS


@click.command()
@click.argument("kind", type=click.Choice(list(EXPORTERS)))
@options.trained_target
@click.option("--family", help="Only this family.")
@click.option("-o", "--output", type=options.FOLDER, default=".", help="A folder.  [default: .]")
@click.option(
    "--shapes",
    type=options.FILE,
    multiple=True,
    help="For aiter and triton: a file or log of shapes, whose N and K get entries for every M. "
    "Repeatable.",
)
@click.option(
    "--merge",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="For aiter: a tuned table, or AITER's configs folder, whose rows are kept. For "
    "tunableop and hipblaslt: a file that your build wrote, likewise. Repeatable.",
)
@click.option(
    "--device-name",
    help="For vllm and sglang: the device in the files' names.  [default: that of the results]",
)
@options.policy_caps
def export(kind: str, output: Path, **flags: Any) -> None:
    """Write a target's policies for a library to use.

    cpp, python and json pick exactly as `select` does, and so does autotune, which writes the
    policy files of `tilewright.autotune`. The others approximate it, in a library's own format, and
    state their own efficiency. Each prints the steps that install it.
    """
    from tilewright.workspace import Workspace

    click.echo("\n".join(map(str, Workspace().export(kind, output, **flags))))
