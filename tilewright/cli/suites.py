"""The `suites list` and `suites show` commands."""

from typing import Any

import click

from tilewright.cli import options
from tilewright.cli.output import print_table
from tilewright.cli.run import RUN_FLAGS
from tilewright.core.log import log

_READING_FLAGS = ("op", "family", "dims", "tags", "dtype", "layout", "tp", "ep", "quantization")


@click.group()
def suites() -> None:
    """List the suites, or show the problems of one."""


@suites.command("list")
@options.table_format
def list_(style: str) -> None:
    """List each built-in suite and each in the settings, with its number of distinct problems."""
    from tilewright.suites import summarise_suites
    from tilewright.workflows.project import Project

    rows = list(summarise_suites())
    for name, suite in Project.open().settings.suites.items():
        rows.append((name, suite.op, len(suite.problems()), "Your own, in tilewright.toml"))
    print_table(["name", "op", "problems", "description"], rows, style)


@suites.command()
@click.argument("name")
@options.combined(*(RUN_FLAGS[name] for name in _READING_FLAGS))
@options.table_format
def show(name: str, style: str, **flags: Any) -> None:
    """Show the problems of a suite, a file of shapes, or a model's config.json."""
    from tilewright.suites import fft
    from tilewright.workflows.daily.options import RunOptions
    from tilewright.workflows.project import Project
    from tilewright.workflows.suites import of_op, problem_table, suite_to_show

    run_options = RunOptions(**flags)
    source = suite_to_show(Project.open(), name, run_options)
    for notice in source.notices:
        log.info(notice)
    if source.name.startswith(fft.FFT_PREFIX):
        print_table(fft.COLUMNS, (list(row.values()) for row in fft.fft_table(source.name)), style)
    else:
        weights = of_op(source.load().weights, run_options.read_options.op)
        print_table(*problem_table(weights), style)
