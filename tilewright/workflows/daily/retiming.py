"""A run's last step on the device: timing its suspects once more, before any is raised."""

from pathlib import Path

import polars as pl

from tilewright.core.plans import Plan, read_plan
from tilewright.warehouse.reading import reading
from tilewright.warehouse.regressions.findings import doubtful_instances
from tilewright.warehouse.regressions.tables import TIMED_AGAIN
from tilewright.workflows.daily.day import Day

_SHARE, _LEAST = 0.1, 30  # of the request's instances, so that a bad day cannot double the run


def suspects_journal(day: Day) -> Path:
    return day.folder / f"round-again-{day.order.id}.jsonl"


def plan_suspects(day: Day, unstored: list[pl.DataFrame]) -> Plan | None:
    """For a request whose rounds are all timed. None if it has no suspects, or they are done.

    They are chosen once, so that a rerun times only those that a kill left out.
    """
    path, journal = suspects_journal(day).with_suffix(".plan.json"), suspects_journal(day)
    if not path.exists():
        _choose(day, unstored).write(path)
    plan = read_plan(path)
    done = journal.read_bytes().count(b"\n") if journal.exists() else 0
    return plan if done < len(plan.instances) else None


def _choose(day: Day, unstored: list[pl.DataFrame]) -> Plan:
    ours = {instance.key: instance for one in day.rounds().values() for instance in one.instances}
    with reading(day.project.home, unstored) as connection:
        keys = doubtful_instances(connection, day.target.name, day.date)
    chosen = [ours[key] for key in keys if key in ours][: max(_LEAST, int(_SHARE * len(ours)))]
    notes = {instance.problem.key: TIMED_AGAIN for instance in chosen}
    return Plan(day.date, day.target, tuple(chosen), notes)
