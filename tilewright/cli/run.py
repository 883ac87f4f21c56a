"""Defines `run` and `plan`, and the flags that `compile` and `backfill` share with them."""

import datetime as dt
import shlex
import time
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from tilewright.cli import options
from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.core.plans import Plan
from tilewright.gpu_runner.timeouts import STOPPED_MESSAGE, sigterm_as_interrupt
from tilewright.workflows.daily.options import RunOptions, TimingOptions

if TYPE_CHECKING:
    from tilewright.workflows.daily.run import DailyRun


def _flags_of(options_class: type[Any]) -> dict[str, Callable[[Any], Any]]:
    """Return a click option for each field of a dataclass, as its `Flag` describes it."""
    flags, defaults = {}, options_class()
    for field in fields(options_class):
        flag, default = get_args(field.type)[1], getattr(defaults, field.name)
        settings = {"help": flag.help, "metavar": flag.metavar, "show_default": flag.show_default}
        if flag.parse:
            settings["type"] = options.ParsedType(flag.metavar or field.name, flag.parse)
        elif flag.bounds:
            settings["type"] = click.IntRange(*flag.bounds)
        elif flag.maximum:
            settings["type"] = click.FloatRange(0, flag.maximum, min_open=True)
        if isinstance(default, list | dict):
            kind = type(default)
            settings |= {"multiple": True, "callback": lambda _, __, found, kind=kind: kind(found)}
        elif default is not None:
            settings["default"] = default
        name = flag.name or field.name.replace("_", "-")
        flags[field.name] = click.option(f"--{name}", field.name, **settings)
    return flags


RUN_FLAGS, _TIMING_FLAGS = _flags_of(RunOptions), _flags_of(TimingOptions)

date_flag = click.option(
    "--date", type=options.DATE, default=dt.date.today, help="YYYY-MM-DD.  [default: today]"
)
sampling_flags = options.combined(
    click.option("--target", type=options.LABEL, help="A device model.  [default: this machine's]"),
    *(flag for name, flag in RUN_FLAGS.items() if name != "replay"),
    click.option("--yes", is_flag=True, help="Go on, even if it will take over a day."),
)


_branch_flag = click.option(
    "--branch",
    type=options.LABEL,
    metavar="NAME",
    help="Keep the rows apart from the main history. Nothing is trained, and no alert is sent.",
)


def run_from_flags(
    date: dt.date,
    target: str | None,
    yes: bool,
    local: bool,
    branch: str | None = None,
    **flags: Any,
) -> "DailyRun":
    """Resolve and check the run that `date_flag` and `sampling_flags` describe."""
    from tilewright.warehouse.home import branch_or_none
    from tilewright.workflows.daily.run import prepare_run
    from tilewright.workflows.project import Project

    return prepare_run(
        Project.open(), target, date, RunOptions(**flags), local, yes, branch_or_none(branch)
    )


@click.command()
@date_flag
@sampling_flags
@options.combined(RUN_FLAGS["replay"], *_TIMING_FLAGS.values())
@_branch_flag
@click.option("--no-train", is_flag=True, help="Only time and store: change no policy or export.")
def run(no_train: bool, **flags: Any) -> None:
    """Sample, time, validate, store, train and export, for one day.

    A rerun times only what is missing.
    """
    timing = TimingOptions(**{name: flags.pop(name) for name in _TIMING_FLAGS})
    started = time.monotonic()
    try:
        with sigterm_as_interrupt():
            daily_run = run_from_flags(local=True, **flags)

            from tilewright.pipelines.day import run_day
            from tilewright.workflows.daily.summary import day_summary

            timed_now, failure = run_day(daily_run, timing, train=not no_train)
            click.echo(day_summary(daily_run, timed_now, time.monotonic() - started))
    except KeyboardInterrupt:
        log.info(f"\n{STOPPED_MESSAGE}")
        raise click.exceptions.Exit(1) from None
    if failure:
        raise TilewrightError(failure)


@click.command()
@date_flag
@sampling_flags
@_branch_flag
@click.option("-o", "--output", type=options.FILE, help="A file or a folder.  [default: stdout]")
def plan(output: Path | None, **flags: Any) -> None:
    """Write the day's next round, for `tilewright-runner` on another machine.

    Import what the runner wrote, then plan again, until the day is done. The last plan times any
    suspected regressions again.
    """
    daily_run = run_from_flags(local=False, **flags)

    from tilewright.workflows.daily.measure import next_step

    date, target, branch = daily_run.date, daily_run.target, shlex.quote(daily_run.branch or "")
    if step := next_step(daily_run):
        plan = step.plan
        log.info(f"{step.description}.")
    else:
        plan = Plan(date, target, ())  # still written, so that no script runs an older plan
        command = f"compare main {branch}" if daily_run.branch else "train"
        log.info(f"{date} is done. Next: tilewright {command} --target {target.name}")
    if output is None:
        click.echo(plan.to_text(), nl=False)
        return
    output = output / "plan.json" if output.is_dir() else output
    plan.write(output)
    if step:
        log.info(f"Next, on the device: tilewright-runner {output}")
