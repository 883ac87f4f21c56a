import datetime as dt
from types import SimpleNamespace

import polars as pl

from tilewright.core.instances import Config, Instance
from tilewright.core.ops import parse_problem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.workflows.daily.measure import plan_suspects, suspects_journal
from tilewright.workflows.project import Project


def run(histories, tmp_path, times_today):
    """A day whose timings are not stored yet, after five days on which each took 10 us."""
    now = dt.datetime.now(dt.UTC).replace(tzinfo=None)
    today = (now.date() - histories.first_day).days
    sizes = range(1, len(times_today) + 1)
    histories.add([row for m in sizes for row in histories.rows([10] * 5, m, today - 5)])
    rows = [
        row | dict.fromkeys(("host", "raw", "quarantine_reason"))
        for m, time in zip(sizes, times_today, strict=True)
        for row in histories.rows([time], m, today, measured_at=now)
    ]
    config = Config.of({"tile_m": 16})
    instances = [Instance(parse_problem(row["problem"]), "f", config) for row in rows]
    day = SimpleNamespace(
        project=Project.open(),
        target=BUILT_IN_TARGETS["h100"],
        date=now.date(),
        folder=tmp_path,
        order=SimpleNamespace(id="order"),
        rounds=lambda: {1: SimpleNamespace(instances=instances)},
    )
    return day, [pl.DataFrame(rows).cast({pl.Null: pl.String})]


def test_suspects_and_new_failures_are_timed_again_once(histories, tmp_path):
    day, unstored = run(histories, tmp_path, [10, 12, "crashed", 20, 8])
    plan = plan_suspects(day, unstored)
    assert [instance.problem.m for instance in plan.instances] == [3, 4, 2]
    suspects_journal(day).write_text("{}\n{")  # as a kill leaves it
    assert plan_suspects(day, []) == plan
    suspects_journal(day).write_text("{}\n" * 3)
    assert plan_suspects(day, unstored) is None


def test_a_slow_device_is_timed_again_on_a_sample(histories, tmp_path):
    day, unstored = run(histories, tmp_path, [13] * 400)
    plan = plan_suspects(day, unstored)
    assert len(plan.instances) == 30
    [first] = unstored
    second = first.filter(pl.col("problem").is_in(list(plan.notes))).with_columns(
        pl.col("measured_at") + dt.timedelta(microseconds=1),
        notes=pl.col("problem").replace_strict(plan.notes),
    )
    histories.add(first.to_dicts() + second.to_dicts())
    assert histories.events()["kind", "status", "series"].rows() == [("device", "open", 400)]
