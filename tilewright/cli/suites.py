"""`suites list` and `suites show`."""

import click

from tilewright.cli import options
from tilewright.cli.output import print_table
from tilewright.core.log import log


@click.group()
def suites() -> None:
    """The built-in lists of problems, and yours."""


@suites.command("list")
@options.table_format
def list_(style: str) -> None:
    """Each built-in suite, with its count of distinct problems."""
    from tilewright.suites import SUITES

    rows = (
        (one.name, ", ".join({p.op: None for p in one.weights}), len(one.weights), one.description)
        for one in (make() for make in SUITES.values())
    )
    print_table(["name", "op", "problems", "description"], rows, style)


@suites.command()
@click.argument("name")
@options.file_defaults
@options.table_format
def show(name: str, dtype: str | None, layout: str | None, style: str) -> None:
    """The problems of a built-in suite, or of a file of shapes as it would be read."""
    from tilewright.formats.problems import ReadOptions
    from tilewright.suites import fft
    from tilewright.workflows.suites import find_suite

    source = find_suite(name, ReadOptions(dtype, layout))
    for notice in source.notices:
        log.info(notice)
    if source.name.startswith(fft.FFT_PREFIX):
        print_table(fft.COLUMNS, (list(row.values()) for row in fft.fft_table(source.name)), style)
        return
    rows = (
        (p.op, p.variant.dtype, p.variant.layout, *p.shape, int(w) if w == int(w) else w, p.key)
        for p, w in source.load().weights.items()
    )
    print_table(["op", "dtype", "layout", "m", "n", "k", "batch", "weight", "problem"], rows, style)
