"""The `import` and `withdraw` commands."""

import re
import shlex
from typing import Any

import click

from tilewright.cli import options


def _split(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [part for value in values for part in value.split(",")]


def _pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    pairs = [pair for value in values for pair in re.split(",(?=[^,=]+=)", value)]
    for pair in pairs:
        if not re.fullmatch(r"\s*[^=\s][^=]*=\s*\S.*", pair):
            raise click.BadParameter(f"{pair!r} maps nothing. Write OURS=YOURS: time_ms=latency.")
    return pairs


size_flags = options.combined(
    click.option(
        "--dims",
        multiple=True,
        metavar="A,B,...",
        callback=_split,
        help="The columns of your table that hold the problem's sizes, as in rows,cols.",
    ),
    click.option(
        "--tags",
        multiple=True,
        metavar="X,Y,...",
        callback=_split,
        help="Columns that describe the problem and are not tuned, besides dtype, as in causal.",
    ),
)
# The flags that say how to read files. `backfill --archive` takes them too.
reading_flags = options.combined(
    click.option("--version", type=options.LABEL, help="The version, overriding the files'."),
    click.option(
        "--map",
        multiple=True,
        metavar="OURS=YOURS",
        callback=_pairs,
        help="Name a column of your own table, as in time_ms=latency. Repeatable.",
    ),
    click.option(
        "--row-major",
        is_flag=True,
        help="Your table's transpose flags describe row-major matrices.",
    ),
    click.option(
        "--ignore",
        multiple=True,
        metavar="COLUMN",
        callback=_split,
        help="A column that is not an axis of the config. Repeatable.",
    ),
)
_dry_run = click.option(
    "--dry-run", is_flag=True, help="Say what would happen, and change nothing."
)


@click.command("import")
@click.argument("paths", nargs=-1, required=True)
@click.option("--target", type=options.LABEL, help="The device, as MI300X or gfx942_80.")
@click.option("--date", type=options.DATE, help="The date, overriding the files'.")
@click.option("--family", type=options.LABEL, help="The family, overriding the files'.")
@click.option(
    "--branch",
    type=options.LABEL,
    metavar="NAME",
    help="Keep the rows apart from the main history, its policies and its alerts.",
)
@click.option("--op", type=options.LABEL, help="The op of your table; of several, the one to take.")
@size_flags
@click.option("--dtype", type=options.LABEL, help="For rows of a file that give none.")
@click.option("--layout", type=options.LAYOUT, help="Likewise: rcr, or a BLAS pair such as TN.")
@reading_flags
@_dry_run
def import_(paths: tuple[str, ...], map: list[str], **flags: Any) -> None:
    """Validate and store files, folders or archives of results, in any format that is known.

    Importing a row again adds nothing. This does not train.
    """
    from tilewright.warehouse.home import MAIN_BRANCH, Home
    from tilewright.workspace import ImportRefusedError, Workspace

    workspace = Workspace()
    try:
        summary = workspace.import_results(
            *paths, columns=dict(p.split("=", 1) for p in map), **flags
        )
    except ImportRefusedError as error:
        summary = error.summary
    click.echo(summary)
    for target in () if summary.dry_run else summary.targets:
        for branch in sorted(set(summary.branches) - {MAIN_BRANCH}):
            click.echo(f"Next: tilewright compare main {shlex.quote(branch)} --target {target}")
        if MAIN_BRANCH not in summary.branches:
            continue
        from tilewright.workflows.regressions.findings import regression_summary_lines

        for line in regression_summary_lines(Home(workspace.path), target):
            click.echo(line)
        click.echo(f"Next: tilewright train --target {target}")
    if summary.refusals:
        raise ImportRefusedError(summary)


@click.command()
@click.argument("sources", nargs=-1, required=True, type=options.LABEL)
@click.option("--reason", default="", help="Kept with the decision, in the view `withdrawals`.")
@_dry_run
@options.table_format
def withdraw(sources: tuple[str, ...], reason: str, dry_run: bool, style: str) -> None:
    """Undo an import, named by its path or by a load_id, and list the loads removed.

    The rows leave every view. The record keeps them, and they can be imported again.
    """
    from tilewright.cli.output import print_table
    from tilewright.core.log import log
    from tilewright.warehouse import store
    from tilewright.workflows.imports.summary import ROW_KINDS
    from tilewright.workflows.imports.withdraw import find_loads
    from tilewright.workflows.project import Project

    project = Project.open()
    loads = find_loads(project.home, sources)
    if not dry_run:
        from tilewright.workflows.report import update_report

        loads = store.withdraw(project.home, loads["load_id"], reason)
        update_report(project)
    shown = loads.select("load_id", "source", "target", "date", *ROW_KINDS)
    print_table(shown.columns, shown.iter_rows(), style)
    rows = f"{sum(loads[kind].sum() for kind in ROW_KINDS):,} rows"
    done = f"Withdrew {rows}. Train again to remove them from the policies."
    log.info(f"Would withdraw {rows}." if dry_run else done)
