"""`backfill`."""

import datetime as dt
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from pipelines.cli import importing, options, running
from workloads.errors import TilewrightError
from workloads.progress import say

if TYPE_CHECKING:
    from flows.workspace import Workspace

_DAYS_SHOWN = 10


@click.command()
@click.option("--from", "first", type=options.DATE, required=True, help="The first day.")
@click.option("--to", "last", type=options.DATE, required=True, help="The last day.")
@click.option("--archive", metavar="DIR", help="A folder, tar or zip of dated files.")
@click.option("--jobs", type=click.IntRange(1, 64), default=1, help="How many runs at a time.")
@options.day_request
@options.confirmed
@importing.reading_flags
def backfill(first: dt.date, last: dt.date, archive: str | None, jobs: int, **flags: Any) -> None:
    """Fill the missing days of a range, from an archive or else by timing them now. Then train.

    What is done is skipped, so after a kill the same command goes on.
    """
    if first > last:
        raise click.UsageError(f"--from {first} is after --to {last}.")
    from flows.days.requests import Request
    from flows.loading.backfilling import backfilling, filled_days, untrained
    from flows.loading.importing import ImportRequest
    from flows.workspace import Workspace

    usable = {field.name for field in fields(ImportRequest if archive else Request)}
    flags = _only(flags, usable | ({"target", "yes"} if not archive else set()), bool(archive))
    workspace = Workspace.open()
    home, name = workspace.home, flags["target"]
    if name or not archive:
        name = (workspace.target(name) if name else workspace.local_target()).name

    def filled() -> set[tuple[str, dt.date]]:
        return {day for day in filled_days(home, first, last) if name in (None, day[0])}

    from flows.findings.regressions import summary_lines
    from flows.picking.policies import current_heuristics
    from pipelines.jobs import training_job
    from pipelines.launching import launch

    before = filled()
    with backfilling(home):
        if archive:
            faults = _import(workspace, archive, [str(first), str(last)], jobs, flags)
        else:
            faults = _time(workspace, first, last, jobs, flags | {"target": name})
        after = filled()
        click.echo(_summary(first, last, before, after))
        for target in sorted(untrained(home) & {target for target, _ in after}):
            launch(workspace, training_job.name, partition_key=target, targets=[target])
            trained = "Trained" if current_heuristics(workspace, target) else "Nothing to learn for"
            click.echo("\n".join([f"{trained} {target}.", *summary_lines(home, target)]))
    if not (after or faults):
        faults = [f"{archive} has no results from {first} to {last}. Check the dates."]
    if faults:
        raise TilewrightError("\n".join(faults))


# A backfill has its range in place of `--date`.
backfill.params = [option for option in backfill.params if option.name != "date"]


def _only(flags: dict[str, Any], usable: set[str], is_archive: bool) -> dict[str, Any]:
    context = click.get_current_context()
    for option in context.command.params:
        is_given = context.get_parameter_source(str(option.name)) is not ParameterSource.DEFAULT
        if is_given and option.name in flags.keys() - usable:
            if not is_archive:
                raise click.UsageError(f"{option.opts[0]} says how to read files. Give --archive.")
            say(f"{option.opts[0]} is not used, since nothing is timed with --archive.")
    return {name: value for name, value in flags.items() if name in usable}


def _import(
    workspace: "Workspace", folder: str, dates: list[str], jobs: int, flags: dict[str, Any]
) -> list[str]:
    from flows.loading.accounts import summary
    from flows.loading.backfilling import Archive
    from flows.loading.importing import ImportRequest
    from pipelines.backfilling import import_archive

    request = ImportRequest([folder], dates=dates, **flags)
    importing.check_request(workspace, request)
    archive = Archive(workspace, request)
    imported = import_archive(workspace.home, archive, jobs)
    if archive.done:
        click.echo(f"Skipped {len(archive.done):,} files that were done already.")
    if imported.counts:
        click.echo(summary(imported.counts))
    return imported.refusals


def _time(
    workspace: "Workspace", first: dt.date, last: dt.date, jobs: int, flags: dict[str, Any]
) -> list[str]:
    from flows.days.requests import Request
    from flows.loading.backfilling import days_to_time
    from pipelines.backfilling import time_days

    name, yes = flags.pop("target"), flags.pop("yes")
    request = Request(**flags)
    dates = days_to_time(workspace, workspace.target(name), first, last, request)
    if dates:
        running.open_day(dates[0], name, request, local=True, yes=yes)
    return time_days(workspace.home, name, dates, request, jobs)


def _summary(
    first: dt.date, last: dt.date, before: set[tuple[str, dt.date]], after: set[tuple[str, dt.date]]
) -> str:
    days = [first + dt.timedelta(offset) for offset in range((last - first).days + 1)]
    lines = []
    for target in sorted({target for target, _ in after}):
        done = sum((target, day) in before for day in days)
        empty = [str(day) for day in days if (target, day) not in after]
        line = (
            f"{target}: filled {len(days) - done - len(empty):,} days; {done:,} were done already"
        )
        if empty:
            more = ", ..." * (len(empty) > _DAYS_SHOWN)
            line += f"; {len(empty):,} have no results ({', '.join(empty[:_DAYS_SHOWN])}{more})"
        lines.append(f"{line}.")
    return "\n".join(lines) or "No day was filled."
