"""`run` and `plan`."""

import datetime as dt
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tilewright.cli import options
from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.gpu_runner.timeouts import STOPPED_MESSAGE, Timeouts, sigterm_as_interrupt

if TYPE_CHECKING:
    from tilewright.workflows.daily.resolve import RunOptions
    from tilewright.workflows.daily.run import DailyRun

_SPAN = click.FloatRange(0, 1e6, min_open=True)
_limits = options.combined(
    click.option(
        "--max-minutes",
        type=_SPAN,
        metavar="MINUTES",
        help="Stop timing after this long, and store what was timed.",
    ),
    *(
        click.option(
            flag, type=_SPAN, default=usual, show_default=True, metavar="SECONDS", help=text
        )
        for flag, usual, text in (
            ("--timeout", Timeouts.timeout_s, "Give up on one instance after this long."),
            ("--build-timeout", Timeouts.build_timeout_s, "Likewise on one build of a kernel."),
        )
    ),
)


def open_day(
    date: dt.date, name: str | None, request: "RunOptions", local: bool, yes: bool
) -> "DailyRun":
    """Check everything that the user gave, before anything is written."""
    from tilewright.workflows.daily.run import DailyRun
    from tilewright.workflows.daily.sweeps import approve_sweep
    from tilewright.workflows.project import Project

    project = Project.open()
    target = project.target(name) if name else project.local_target()
    day = DailyRun(project, target, date, request, local)
    for notice in day.notices:
        log.info(notice)
    if not day.rounds():
        log.info(f"Sampling the {day.spec.tier} tier for {date} on {target}")
        for reason, count in day.search_space.left_out.items():
            log.info(f"Left out: {count:,} problems that {reason}.")
        approve_sweep(day, yes)
    return day


@click.command()
@options.run_options
@options.yes_flag
@click.option("--replay", metavar="TABLE", help="Take instances and times from a recorded table.")
@_limits
def run(date: dt.date, target: str | None, yes: bool, **flags: Any) -> None:
    """Sample, time, validate, store, train and export, for one day.

    A rerun times only what is missing.
    """
    if flags["replay"] and not target:
        raise click.UsageError("--replay needs --target: the device that the table is from.")
    timing = {name: flags.pop(name) for name in ("timeout", "build_timeout", "max_minutes")}
    try:
        with sigterm_as_interrupt():
            _run(date, target, yes, flags, timing)
    except KeyboardInterrupt:
        log.info(f"\n{STOPPED_MESSAGE}")
        raise click.exceptions.Exit(1) from None


def _run(
    date: dt.date, target: str | None, yes: bool, flags: dict[str, Any], timing: dict[str, Any]
) -> None:
    started = time.monotonic()
    from tilewright.workflows.daily.resolve import RunOptions

    request = RunOptions(**flags)
    day = open_day(date, target, request, local=True, yes=yes)

    from tilewright.assets.partitions import day_key
    from tilewright.pipelines.jobs import daily_job, training_job
    from tilewright.pipelines.launch import launch
    from tilewright.workflows.daily.summary import day_summary

    name = day.target.name
    config = {
        "resources": {"request": {"config": asdict(request)}},
        "ops": {"measurements": {"config": timing}},
    }
    result = launch(day.project, daily_job.name, config, day_key(date, name), [name])
    [measured] = result.asset_materializations_for_node("measurements")
    timed_now = measured.metadata["timed_now"].value
    assert isinstance(timed_now, int)
    has_results = name in day.project.stored_targets()
    if has_results:
        launch(day.project, training_job.name, partition_key=name)
    click.echo(day_summary(day, timed_now, time.monotonic() - started))
    if not has_results and (timed_now or not timing["max_minutes"]):
        raise TilewrightError(f"No instance on {name} gave a timing, so nothing is trained.")


@click.command()
@options.run_options
@options.yes_flag
@click.option("-o", "--output", type=options.FILE, help="A file or a folder.  [default: stdout]")
def plan(date: dt.date, target: str | None, yes: bool, output: Path | None, **flags: Any) -> None:
    """Write the day's next round, for `tilewright-runner` on another machine.

    Import what the runner wrote, then plan again, until the day is done.
    """
    from tilewright.workflows.daily.resolve import RunOptions

    day = open_day(date, target, RunOptions(**flags), local=False, yes=yes)
    work = day.next_plan()
    if work is None:
        from tilewright.core.plans import Plan

        plan = Plan(date, day.target, ())  # so that no script goes on to run an older one
        log.info(f"{date} is done. Next: tilewright train --target {day.target.name}")
    else:
        number, plan = work
        log.info(f"{day.describe_round(number)}: {len(plan.instances):,} instances to time.")
    if output is None:
        click.echo(plan.to_text(), nl=False)
        return
    output = output / "plan.json" if output.is_dir() else output
    plan.write(output)
    if work:
        log.info(f"Next, on the device: tilewright-runner {output}")
