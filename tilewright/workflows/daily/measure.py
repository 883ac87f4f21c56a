"""Chooses, times, validates and stores each round of a run in turn, then retimes its suspects."""

import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tilewright.core.errors import TilewrightError
from tilewright.core.log import format_duration, log
from tilewright.core.plans import Plan, read_plan
from tilewright.core.status import Status
from tilewright.gpu_runner.timeouts import Timeouts, deadline_in
from tilewright.warehouse.expectations import start_validator
from tilewright.warehouse.reading import connect_readonly
from tilewright.warehouse.regressions.tables import RETIMED_NOTE
from tilewright.warehouse.regressions.update import instances_to_retime
from tilewright.workflows.daily.executors import time_plan
from tilewright.workflows.daily.journals import (
    store_journals,
    timing_lock,
    unstored_journals,
)
from tilewright.workflows.daily.options import TimingOptions
from tilewright.workflows.daily.run import DailyRun
from tilewright.workflows.daily.run_log import Outcome

# Retiming is capped at the larger of these, so that a bad day cannot double the run.
_RETIMED_SHARE, _RETIMED_COUNT = 0.1, 30
_RETIMED = """
    SELECT problem, family, config, version FROM measurements
    WHERE target = ? AND date = ? AND notes = ? AND branch IS NULL
"""


class Step(NamedTuple):
    """What a run must time next."""

    plan: Plan
    journal: Path
    description: str


class Measured(NamedTuple):
    statuses: Counter[str]  # of the instances that were timed now
    outcome: Outcome
    cause: str = ""


def measure(run: DailyRun, timing: TimingOptions) -> Measured:
    """Time and store what the run lacks, and return how it ended.

    `max_minutes` counts from the first timing, so that even a short run makes progress.
    A round that fails validation ends the work, since later rounds would be guided by it.
    """
    home, statuses = run.project.home, Counter[str]()
    timeouts, timing_s = Timeouts(timing.timeout, timing.build_timeout), 0.0
    last_plan = None
    with timing_lock(home, run.target.name, run.branch):
        # The first pass stores what an interrupted run left; each later one, the last round.
        while not (rejections := store_journals(home, run.target, run.date, run.branch)):
            if timeouts.expired or not (step := next_step(run)) or step.plan == last_plan:
                break  # the same plan twice means that its stored rows do not identify it
            last_plan, deadline = step.plan, timeouts.deadline or deadline_in(timing.max_minutes)
            timeouts = replace(timeouts, deadline=deadline)
            log.info(f"{step.description}{_time_left(run, step, statuses.total(), timing_s)}")
            started = time.monotonic()
            if run.target.backend != "cpu":  # on the CPU, loading it would disturb the timings
                start_validator()
            if run.recording:
                timed = run.recording.play(step.plan, step.journal)
            else:
                timed = time_plan(run.project, step.plan, step.journal, run.spec.versions, timeouts)
            timing_s += time.monotonic() - started
            if step.journal != run.suspects_journal:  # suspects are outside the budget
                statuses += timed
    if rejections:
        return Measured(statuses, "failed", "\n".join(rejections))
    return Measured(statuses, *_outcome(run, timing.max_minutes if timeouts.expired else None))


def _outcome(run: DailyRun, expired_minutes: float | None) -> tuple[Outcome, str]:
    keys, outcomes = {instance.key for instance in run.instances()}, run.outcomes()
    rows = [row for row in outcomes.iter_rows(named=True) if _key(row) in keys]
    if expired_minutes and is_unfinished(run):
        return "stopped", (
            f"It stopped at --max-minutes {expired_minutes:g}, with {len({*map(_key, rows)}):,} "
            "instances timed. The same command times the rest."
        )
    if rows and all(row["status"] != Status.OK.value for row in rows):
        example = f"{rows[0]['status']}: {rows[0]['error'] or 'no reason was given'}"
        return (
            "failed",
            f"None of its {len(keys):,} instances gave a timing. The first was {example}",
        )
    return "finished", ""


def _key(row: dict[str, str]) -> tuple[str, ...]:
    return row["problem"], row["family"], row["config"]


def _time_left(run: DailyRun, step: Step, timed: int, timing_s: float) -> str:
    """Estimate the run's remaining timing from its pace so far, as the end of a sentence."""
    if not timed or step.journal == run.suspects_journal:
        return ""
    total = sum(run.first_round().shares.values()) * run.spec.repeats
    left = max(0, total - len(run.instances())) + len(step.plan.instances)
    return f"; about {format_duration(timing_s * left / timed)} left in the run"


def next_step(run: DailyRun) -> Step | None:
    """Return the untimed part of a round, or else of the suspects, or None if the run is done."""
    if untimed := run.next_plan():
        number, plan = untimed
        description = f"{run.describe_round(number)}: {len(plan.instances):,} instances to time"
        return Step(plan, run.journal(number), description)
    if suspects := _untimed_suspects(run):
        description = f"Suspected regressions: {len(suspects.instances):,} instances to time again"
        return Step(suspects, run.suspects_journal, description)
    return None


def _untimed_suspects(run: DailyRun) -> Plan | None:
    """Return the suspects that have no second timing yet, which tells a spike from a regression.

    They are chosen once, when all rounds are stored, so that a rerun times only what is left.
    """
    if run.recording or run.branch:
        return None
    with connect_readonly(run.project.home) as connection:
        try:
            plan = read_plan(run.suspects_plan)
        except TilewrightError:  # it is absent or damaged
            instances = {instance.key: instance for instance in run.instances()}
            keys = instances_to_retime(connection, run.target.name, run.date)
            limit = max(_RETIMED_COUNT, int(_RETIMED_SHARE * len(instances)))
            suspects = [instances[key] for key in keys if key in instances][:limit]
            notes = {instance.problem.key: RETIMED_NOTE for instance in suspects}
            (plan := Plan(run.date, run.target, tuple(suspects), notes)).write(run.suspects_plan)
        rows = connection.execute(_RETIMED, [run.target.name, run.date, RETIMED_NOTE]).fetchall()
    done = {row[:3] for row in rows if run.spec.versions.get(row[1], row[3]) == row[3]}
    untimed = tuple(instance for instance in plan.instances if instance.key not in done)
    return replace(plan, instances=untimed) if untimed else None


def is_unfinished(run: DailyRun) -> bool:
    """Return whether the run's day has unstored rows, or the run has begun and has work left."""
    if unstored_journals(run.project.home, run.target.name, run.date, run.branch):
        return True
    drawn = len(run.rounds())
    return bool(drawn) and (drawn < len(run.spec.round_kinds) or bool(next_step(run)))
