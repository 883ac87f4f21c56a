"""Chooses, times and checks a day's rounds in turn."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import polars as pl

from tilewright.core.files import file_lock
from tilewright.core.log import log
from tilewright.core.plans import Plan, read_plan
from tilewright.gpu_runner.timeouts import Timeouts, deadline_in
from tilewright.warehouse.reading import connect_readonly
from tilewright.warehouse.regressions.tables import RETIMED_NOTE
from tilewright.warehouse.regressions.update import instances_to_retime
from tilewright.workflows.daily.executors import time_plan
from tilewright.workflows.daily.run import DailyRun

# MERGED: A run's last step on the device: timing its suspects once more, before any is raised.

_SHARE, _LEAST = 0.1, 30  # of the request's instances, so that a bad day cannot double the run


def suspects_journal(day: DailyRun) -> Path:
    return day.folder / f"round-again-{day.spec.id}.jsonl"


def plan_suspects(day: DailyRun, unstored: list[pl.DataFrame]) -> Plan | None:
    """For a request whose rounds are all timed. None if it has no suspects, or they are done.

    They are chosen once, so that a rerun times only those that a kill left out.
    """
    path, journal = suspects_journal(day).with_suffix(".plan.json"), suspects_journal(day)
    if not path.exists():
        _choose(day, unstored).write(path)
    plan = read_plan(path)
    done = journal.read_bytes().count(b"\n") if journal.exists() else 0
    return plan if done < len(plan.instances) else None


def _choose(day: DailyRun, unstored: list[pl.DataFrame]) -> Plan:
    ours = {instance.key: instance for one in day.rounds().values() for instance in one.instances}
    with connect_readonly(day.project.home, unstored) as connection:
        keys = instances_to_retime(connection, day.target.name, day.date)
    chosen = [ours[key] for key in keys if key in ours][: max(_LEAST, int(_SHARE * len(ours)))]
    notes = {instance.problem.key: RETIMED_NOTE for instance in chosen}
    return Plan(day.date, day.target, tuple(chosen), notes)


def measure(day: DailyRun, limits: Timeouts, max_minutes: float | None = None) -> Counter[str]:
    """Time what the day lacks. Returns the count of each status.

    The minutes count from the first timing, so that even a short run gets somewhere.
    A round that validation would refuse ends the work: later rounds would be guided by it.
    """
    statuses: Counter[str] = Counter()
    name = day.target.name
    lock = day.project.home.lock(f"measuring-{name}")
    with file_lock(lock, lambda: log.info(f"Another run is timing {name}. Waiting...")):
        while not limits.expired:
            loads = day.unstored()
            if any(load.rejection_reason for load in loads):
                break
            # A kill can tear a journal's last line. The runner mends it, so it does not count here.
            rows = [load.rows.filter(load.rows["problem"].is_not_null()) for load in loads]
            work = day.next_plan(rows)
            limits = replace(limits, deadline=limits.deadline or deadline_in(max_minutes))
            if not work:
                _time_suspects_again(day, rows, limits)
                break
            number, plan = work
            log.info(day.describe_round(number))
            journal = day.journal(number)
            if day.recording:
                timed = day.recording.play(plan, journal)
            else:
                timed = time_plan(day.project, plan, journal, day.spec.versions, limits)
            if not timed:  # all are in the journal, yet validation could not tell which they are
                break
            statuses += timed
    return statuses


def _time_suspects_again(day: DailyRun, unstored: list[pl.DataFrame], limits: Timeouts) -> None:
    """These are outside the manifest and the budget, so they are not counted."""
    if not day.recording and (plan := plan_suspects(day, unstored)):
        log.info(f"Timing {len(plan.instances):,} suspected regressions again")
        time_plan(day.project, plan, suspects_journal(day), day.spec.versions, limits)
