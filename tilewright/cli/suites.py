"""The `suites list` and `suites show` commands."""

from typing import Any

import click

from tilewright.cli import options
from tilewright.cli.output import print_table
from tilewright.core.log import log
from tilewright.core.model_options import MODEL_HELP, ModelOptions


@click.group()
def suites() -> None:
    """List the built-in suites, or show the problems of one."""


@suites.command("list")
@options.table_format
def list_(style: str) -> None:
    """List each built-in suite, with its number of distinct problems."""
    from tilewright.suites import summarise_suites

    print_table(["name", "op", "problems", "description"], summarise_suites(), style)


@suites.command()
@click.argument("name")
@options.file_defaults
@click.option("--tp", type=options.COUNT, help=MODEL_HELP["tp"])
@click.option("--ep", type=options.COUNT, help=MODEL_HELP["ep"])
@click.option("--quantization", help=MODEL_HELP["quantization"])
@options.table_format
def show(name: str, dtype: str | None, layout: str | None, style: str, **flags: Any) -> None:
    """Show the problems of a built-in suite, a file of shapes, or a model's config.json."""
    from tilewright.formats.problems import ReadOptions
    from tilewright.suites import fft
    from tilewright.workflows.suites import find_suite, require_a_model

    source = find_suite(name, ReadOptions(dtype, layout), model=(model := ModelOptions(**flags)))
    require_a_model(model, [source])
    for notice in source.notices:
        log.info(notice)
    if source.name.startswith(fft.FFT_PREFIX):
        print_table(fft.COLUMNS, (list(row.values()) for row in fft.fft_table(source.name)), style)
        return
    rows = []
    for problem, weight in source.load().weights.items():
        variant, count = problem.variant, int(weight) if weight == int(weight) else weight
        rows.append((problem.op, variant.dtype, variant.layout, *problem.shape, count, problem.key))
    print_table(["op", "dtype", "layout", "m", "n", "k", "batch", "weight", "problem"], rows, style)
