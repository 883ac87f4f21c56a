"""Chooses, times and checks a day's rounds in turn."""

from collections import Counter
from dataclasses import replace

import polars as pl

from tilewright.core.files import locked
from tilewright.core.log import log
from tilewright.gpu_runner.limits import Limits, deadline_in
from tilewright.workflows.daily.day import Day
from tilewright.workflows.daily.reaching import time_plan
from tilewright.workflows.daily.retiming import plan_suspects, suspects_journal


def measure(day: Day, limits: Limits, max_minutes: float | None = None) -> Counter[str]:
    """Time what the day lacks. Returns the count of each status.

    The minutes count from the first timing, so that even a short run gets somewhere.
    A round that validation would refuse ends the work: later rounds would be guided by it.
    """
    statuses: Counter[str] = Counter()
    name = day.target.name
    lock = day.project.home.lock(f"measuring-{name}")
    with locked(lock, lambda: log.info(f"Another run is timing {name}. Waiting...")):
        while not limits.expired:
            loads = day.unstored()
            if any(load.refusal for load in loads):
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
                timed = time_plan(day.project, plan, journal, day.order.versions, limits)
            if not timed:  # all are in the journal, yet validation could not tell which they are
                break
            statuses += timed
    return statuses


def _time_suspects_again(day: Day, unstored: list[pl.DataFrame], limits: Limits) -> None:
    """These are outside the manifest and the budget, so they are not counted."""
    if not day.recording and (plan := plan_suspects(day, unstored)):
        log.info(f"Timing {len(plan.instances):,} suspected regressions again")
        time_plan(day.project, plan, suspects_journal(day), day.order.versions, limits)
