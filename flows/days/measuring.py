"""Chooses, times and checks a day's rounds in turn."""

from collections import Counter
from dataclasses import replace

import polars as pl

from flows.days.day import Day
from flows.days.reaching import time_plan
from flows.days.retiming import plan_suspects, suspects_journal
from gpu_runner.limits import Limits, deadline_in
from workloads.files import locked
from workloads.progress import say


def measure(day: Day, limits: Limits, max_minutes: float | None = None) -> Counter[str]:
    """Time what the day lacks. Returns the count of each status.

    The minutes count from the first timing, so that even a short run gets somewhere.
    A round that validation would refuse ends the work: later rounds would be guided by it.
    """
    statuses: Counter[str] = Counter()
    name = day.target.name
    lock = day.workspace.home.lock(f"measuring-{name}")
    with locked(lock, lambda: say(f"Another run is timing {name}. Waiting...")):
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
            say(day.describe_round(number))
            journal = day.journal(number)
            if day.recording:
                timed = day.recording.play(plan, journal)
            else:
                timed = time_plan(day.workspace, plan, journal, day.order.versions, limits)
            if not timed:  # all are in the journal, yet validation could not tell which they are
                break
            statuses += timed
    return statuses


def _time_suspects_again(day: Day, unstored: list[pl.DataFrame], limits: Limits) -> None:
    """These are outside the manifest and the budget, so they are not counted."""
    if not day.recording and (plan := plan_suspects(day, unstored)):
        say(f"Timing {len(plan.instances):,} suspected regressions again")
        time_plan(day.workspace, plan, suspects_journal(day), day.order.versions, limits)
