"""Defines the `backfill` command."""

import datetime as dt
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tilewright.cli import imports, options
from tilewright.cli.run import sampling_flags
from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.workflows.daily.options import RunOptions

if TYPE_CHECKING:
    from tilewright.workflows.project import Project

_DAYS_SHOWN = 10


@click.command()
@click.option("--from", "first", type=options.DATE, required=True, help="The first day.")
@click.option("--to", "last", type=options.DATE, required=True, help="The last day.")
@click.option("--archive", metavar="DIR", help="A folder, tar or zip of dated files.")
@click.option("--jobs", type=click.IntRange(1, 64), default=1, help="How many runs at a time.")
@sampling_flags
@imports.reading_flags
def backfill(first: dt.date, last: dt.date, archive: str | None, jobs: int, **flags: Any) -> None:
    """Fill the missing days of a range, from an archive or else by timing them now. Then train.

    What is done is skipped, so after a kill the same command goes on.
    """
    if first > last:
        raise click.UsageError(f"--from {first} is after --to {last}.")
    from tilewright.workflows.imports.backfill import backfill_lock, filled_days, untrained_targets
    from tilewright.workflows.imports.read_files import ImportOptions
    from tilewright.workflows.project import Project

    usable = {field.name for field in fields(ImportOptions if archive else RunOptions)}
    flags = _usable_flags(
        flags, usable | ({"target", "yes"} if not archive else set()), bool(archive)
    )
    project = Project.open()
    home, name = project.home, flags["target"]
    if name or not archive:
        name = (project.target(name) if name else project.local_target()).name

    def filled() -> set[tuple[str, dt.date]]:
        return {day for day in filled_days(home, first, last) if name in (None, day[0])}

    from tilewright.pipelines.jobs import training_job
    from tilewright.pipelines.launch import launch
    from tilewright.workflows.policies.history import current_policy_sets
    from tilewright.workflows.regressions.findings import regression_summary_lines

    before = filled()
    with backfill_lock(home):
        if archive:
            errors = _import_archive(project, archive, [str(first), str(last)], jobs, flags)
        else:
            errors = _time_days(project, first, last, jobs, flags | {"target": name})
        after = filled()
        click.echo(_summary(first, last, before, after))
        for target in sorted(untrained_targets(home) & {target for target, _ in after}):
            launch(project, training_job.name, partition_key=target, targets=[target])
            trained = "Trained" if current_policy_sets(project, target) else "Nothing to learn for"
            click.echo("\n".join([f"{trained} {target}.", *regression_summary_lines(home, target)]))
    if not (after or errors):
        errors = [f"{archive} has no results from {first} to {last}. Check the dates."]
    if errors:
        raise TilewrightError("\n".join(errors))


def _usable_flags(flags: dict[str, Any], usable: set[str], is_archive: bool) -> dict[str, Any]:
    """Return the flags that this kind of backfill uses, and report any other that was given."""
    context = click.get_current_context()
    for option in context.command.params:
        is_given = context.get_parameter_source(str(option.name)) is not ParameterSource.DEFAULT
        if is_given and option.name in flags.keys() - usable:
            if not is_archive:
                raise click.UsageError(f"{option.opts[0]} says how to read files. Give --archive.")
            log.info(f"{option.opts[0]} is not used, since nothing is timed with --archive.")
    return {name: value for name, value in flags.items() if name in usable}


def _import_archive(
    project: "Project", folder: str, dates: list[str], jobs: int, flags: dict[str, Any]
) -> list[str]:
    from tilewright.pipelines.backfill import import_archive
    from tilewright.workflows.imports.backfill import ArchiveBackfill
    from tilewright.workflows.imports.read_files import ImportOptions, split_names

    flags = flags | {flag: split_names(flags[flag]) for flag in ("dims", "tags")}
    import_options = ImportOptions([folder], dates=dates, **flags)
    import_options.check(project)
    archive = ArchiveBackfill(project, import_options)
    imported = import_archive(project.home, archive, jobs)
    if archive.done:
        click.echo(f"Skipped {len(archive.done):,} files that were done already.")
    if imported.files or imported.files_passed_over or imported.rows_passed_over:
        click.echo(str(imported))
    return list(imported.refusals)


def _time_days(
    project: "Project", first: dt.date, last: dt.date, jobs: int, flags: dict[str, Any]
) -> list[str]:
    from tilewright.pipelines.backfill import time_days
    from tilewright.workflows.daily.run import prepare_run
    from tilewright.workflows.imports.backfill import days_to_time

    name, yes = flags.pop("target"), flags.pop("yes")
    run_options = RunOptions(**flags)
    dates = days_to_time(project, project.target(name), first, last, run_options)
    if dates:
        prepare_run(project, name, dates[0], run_options, local=True, yes=yes)
    return time_days(project.home, name, dates, run_options, jobs)


def _summary(
    first: dt.date, last: dt.date, before: set[tuple[str, dt.date]], after: set[tuple[str, dt.date]]
) -> str:
    """Return a line for each target, from the days that had results before and after."""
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
