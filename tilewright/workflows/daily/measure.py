"""Chooses, times, validates and stores each round of a run in turn, then retimes its suspects."""

from collections import Counter
from dataclasses import replace

from tilewright.core.log import log
from tilewright.core.plans import Plan, read_plan
from tilewright.gpu_runner.timeouts import Timeouts, deadline_in
from tilewright.warehouse.expectations import start_validator
from tilewright.warehouse.reading import connect_readonly
from tilewright.warehouse.regressions.tables import RETIMED_NOTE
from tilewright.warehouse.regressions.update import instances_to_retime
from tilewright.workflows.daily.executors import time_plan
from tilewright.workflows.daily.journals import (
    count_rows,
    store_journals,
    timing_lock,
    unstored_journals,
)
from tilewright.workflows.daily.options import TimingOptions
from tilewright.workflows.daily.run import DailyRun

# Retiming is capped at the larger of these, so that a bad day cannot double the run.
_RETIMED_SHARE, _RETIMED_COUNT = 0.1, 30


def measure(run: DailyRun, timing: TimingOptions) -> Counter[str]:
    """Time and store what the run lacks, and return how many instances got each status.

    `max_minutes` counts from the first timing, so that even a short run makes progress.
    A round that fails validation ends the work, since later rounds would be guided by it.
    """
    home, statuses = run.project.home, Counter[str]()
    timeouts = Timeouts(timing.timeout, timing.build_timeout)
    with timing_lock(home, run.target.name):
        # The first pass stores what an interrupted run left; each later one, the last round.
        while not store_journals(home, run.target, run.date) and not timeouts.expired:
            untimed = run.next_plan()
            deadline = timeouts.deadline or deadline_in(timing.max_minutes)
            timeouts = replace(timeouts, deadline=deadline)
            if not untimed:
                _retime_suspects(run, timeouts)
                break
            number, plan = untimed
            log.info(run.describe_round(number))
            if run.target.backend != "cpu":  # on the CPU, loading it would disturb the timings
                start_validator()
            journal = run.journal(number)
            if run.recording:
                timed = run.recording.play(plan, journal)
            else:
                timed = time_plan(run.project, plan, journal, run.spec.versions, timeouts)
            if not timed:  # the journal has them all, but its stored rows do not identify them
                break
            statuses += timed
    return statuses


def _retime_suspects(run: DailyRun, timeouts: Timeouts) -> None:
    """Time suspected regressions once more, outside the budget, so that no spike is reported."""
    if not run.recording and (plan := plan_suspects(run)):
        log.info(f"Timing {len(plan.instances):,} suspected regressions again")
        time_plan(run.project, plan, run.suspects_journal, run.spec.versions, timeouts)
        store_journals(run.project.home, run.target, run.date)


def plan_suspects(run: DailyRun) -> Plan | None:
    """Return the suspects of a run whose rounds are all stored, or None if none is left to time.

    They are chosen once and saved, so that a rerun times only those that a kill left out.
    """
    if not run.suspects_plan.exists():
        instances = {instance.key: instance for instance in run.instances()}
        with connect_readonly(run.project.home) as connection:
            keys = instances_to_retime(connection, run.target.name, run.date)
        limit = max(_RETIMED_COUNT, int(_RETIMED_SHARE * len(instances)))
        suspects = [instances[key] for key in keys if key in instances][:limit]
        notes = {instance.problem.key: RETIMED_NOTE for instance in suspects}
        Plan(run.date, run.target, tuple(suspects), notes).write(run.suspects_plan)
    plan = read_plan(run.suspects_plan)
    return plan if count_rows(run.suspects_journal) < len(plan.instances) else None


def is_unfinished(run: DailyRun) -> bool:
    """Return whether the run's day has unstored rows, or the run has begun and has work left."""
    if unstored_journals(run.project.home, run.target.name, run.date):
        return True
    if not run.rounds():
        return False
    if len(run.rounds()) < len(run.spec.round_kinds) or run.next_plan():
        return True
    return not run.recording and (not run.suspects_plan.exists() or bool(plan_suspects(run)))
