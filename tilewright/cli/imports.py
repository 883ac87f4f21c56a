"""`import` and `withdraw`."""

import datetime as dt
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tilewright.cli import options
from tilewright.core.errors import TilewrightError

if TYPE_CHECKING:
    from tilewright.workflows.imports.read_files import ImportOptions
    from tilewright.workflows.project import Project


def _split(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [part for value in values for part in value.split(",")]


def _pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    pairs = [pair for value in values for pair in re.split(",(?=[^,=]+=)", value)]
    for pair in pairs:
        if not re.fullmatch(r"\s*[^=\s][^=]*=\s*\S.*", pair):
            raise click.BadParameter(f"{pair!r} maps nothing. Write OURS=YOURS: time_ms=latency.")
    return pairs


# How to read files, for `backfill --archive` too.
reading_flags = options.combined(
    click.option("--version", type=options.LABEL, help="What was timed, in place of the files'."),
    click.option(
        "--map",
        multiple=True,
        metavar="OURS=YOURS",
        callback=_pairs,
        help="Name a column of your own table, as in time_ms=latency. Repeatable.",
    ),
    click.option("--row-major", is_flag=True, help="Your table's transposes are not BLAS's."),
    click.option(
        "--ignore",
        multiple=True,
        metavar="COLUMN",
        callback=_split,
        help="Not an axis. Repeatable.",
    ),
)
_dry_run = click.option(
    "--dry-run", is_flag=True, help="Say what would happen, and change nothing."
)


@click.command("import")
@click.argument("paths", nargs=-1, required=True)
@click.option("--target", type=options.LABEL, help="The device, as MI300X or gfx942_80.")
@click.option("--date", type=options.DATE, help="In place of the files' own.")
@click.option("--family", type=options.LABEL, help="In place of the files' own.")
@options.file_defaults
@reading_flags
@_dry_run
def import_(paths: tuple[str, ...], date: dt.date | None, dry_run: bool, **flags: Any) -> None:
    """Validate and store files, folders or archives of results. Each format is told by its content.

    Importing a row again adds nothing. This does not train.
    """
    from tilewright.workflows.imports.read_files import ImportOptions
    from tilewright.workflows.imports.summary import summary
    from tilewright.workflows.project import Project

    request = ImportOptions(list(paths), date=str(date) if date else None, **flags)
    project = Project.open()
    check_request(project, request)
    if dry_run:
        refusals = _preview(project, request)
    else:
        from tilewright.pipelines.importing import run_import
        from tilewright.workflows.regressions.findings import regression_summary_lines

        imported = run_import(project, request)
        click.echo(summary(imported.counts))
        for name in imported.targets:
            for line in regression_summary_lines(project.home, name):
                click.echo(line)
            click.echo(f"Next: tilewright train --target {name}")
        refusals = imported.refusals
    if refusals:
        raise TilewrightError("\n".join(refusals))


def check_request(project: "Project", request: "ImportOptions") -> None:
    """Refuse a slip on the command line before any run is recorded."""
    for path in request.paths:
        if not Path(path).exists():
            raise TilewrightError(f"There is no file or folder {path}.")
    if not request.files(project):
        raise TilewrightError(f"There are no files in {', '.join(request.paths)}.")
    request.overrides(project)


def _preview(project: "Project", request: "ImportOptions") -> list[str]:
    from tilewright.warehouse.store import preview_loads
    from tilewright.workflows.imports.read_files import read_import
    from tilewright.workflows.imports.summary import ImportTally, added_counts, summary

    account = ImportTally()
    added = preview_loads(project.home, read_import(project, request, account))
    click.echo(summary(account.counts | added_counts(added), is_dry_run=True))
    return account.refusals


@click.command()
@click.argument("sources", nargs=-1, required=True, type=options.LABEL)
@click.option("--reason", default="", help="Kept with the decision, in the view `withdrawals`.")
@_dry_run
@options.table_format
def withdraw(sources: tuple[str, ...], reason: str, dry_run: bool, style: str) -> None:
    """Take back an import, by the path that it was given or by a load_id. Prints what goes.

    The rows leave every view. The record keeps them, and they can be imported again.
    """
    from tilewright.cli.output import print_table
    from tilewright.core.log import log
    from tilewright.warehouse import store
    from tilewright.workflows.imports.summary import ROW_KINDS
    from tilewright.workflows.imports.withdraw import find_loads
    from tilewright.workflows.project import Project

    home = Project.open().home
    loads = find_loads(home, sources)
    if not dry_run:
        loads = store.withdraw(home, loads["load_id"], reason)
    shown = loads.select("load_id", "source", "target", "date", *ROW_KINDS)
    print_table(shown.columns, shown.iter_rows(), style)
    rows = f"{sum(loads[kind].sum() for kind in ROW_KINDS):,} rows"
    log.info(
        f"Would withdraw {rows}." if dry_run else f"Withdrew {rows}. To unlearn them, train again."
    )
