"""Keeps the findings current. A change to a day is judged again from that day on.

So the outcome is the same in whatever order, and in however many loads, the history came.
"""

import datetime as dt
from collections.abc import Iterator

import polars as pl

from tilewright.warehouse.regressions import failures
from tilewright.warehouse.regressions.events import Event, Ledger
from tilewright.warehouse.regressions.problems import with_best_times
from tilewright.warehouse.regressions.tables import Span
from tilewright.warehouse.regressions.watching import watch
from tilewright.warehouse.regressions.windows import Points
from tilewright.warehouse.schema import Connection

_SPAN_ROWS = 250_000  # which bounds the memory
_DAY = "coalesce(measured_at::DATE, date)"


def update(connection: Connection) -> None:
    """Bring the check's tables up to the rows of `added` and `removed`."""
    changed = connection.execute(
        f"""
        SELECT target, device, min({_DAY}) FROM (FROM added UNION ALL BY NAME FROM removed)
        WHERE quarantine_reason IS NULL AND NOT date_assumed GROUP BY ALL ORDER BY ALL
        """
    ).fetchall()
    for target, device, since in changed:
        Span(connection, target, device, since, dt.date.max).forget()
        for span in _spans(connection, target, device, since):
            span.save(*judge(span))


def _spans(
    connection: Connection, target: str, device: str | None, since: dt.date
) -> Iterator[Span]:
    ours = "FROM measurements WHERE target = $1 AND device IS NOT DISTINCT FROM $2"
    days = connection.execute(
        f"""
        SELECT {_DAY}, count(*) FROM (
            {ours} AND measured_at >= $3 UNION ALL {ours} AND measured_at IS NULL AND date >= $3
        )
        WHERE quarantine_reason IS NULL AND NOT date_assumed GROUP BY 1 ORDER BY 1
        """,
        [target, device, since],
    ).fetchall()
    rows = 0
    for day, count in days:
        rows += count
        if rows >= _SPAN_ROWS or day == days[-1][0]:
            until = day + dt.timedelta(days=1)
            yield Span(connection, target, device, since, until)
            since, rows = until, 0


def _subjects(points: pl.DataFrame) -> pl.Series:
    return pl.concat([points["subject"], points["problem"].drop_nulls()]).unique()


def judge(span: Span) -> tuple[pl.DataFrame, list[Event]]:
    """The span's points, and each change that they make to an event. Nothing is written."""
    new = span.new_points()
    events = span.events(_subjects(new))
    failed, timed = new.filter("failed"), new.remove("failed").drop("failed", "is_wrong")
    judged, again = [], []
    changes: list[Event] = []
    for method in timed["method"].unique().sort().to_list() or [None]:
        points = timed.filter(pl.col("method").eq_missing(method)).drop("method")
        history = span.history(_subjects(points), method)
        points = with_best_times(points, history).with_columns(method=pl.lit(method, pl.String))
        both = pl.concat([history, points], how="diagonal")
        ledger = Ledger([one for one in events if one.kind != "failure" and one.method == method])
        watch(Points(both, method), ledger)
        judged.append(points)
        changes += ledger.changes.values()
        again.append(both.filter(pl.col("tick") > pl.col("tick").min().over("subject")))
    points = pl.concat(judged)

    ledger = Ledger([one for one in events if one.kind == "failure"])
    if ledger.by_subject or not failed.is_empty():
        passed = pl.concat([span.last_passes(failed["subject"]), points], how="diagonal")
        sound = pl.concat(again).filter(pl.col("leader").is_null())["tick"].value_counts()
        failures.watch(failed.drop("method", "time_us"), passed, dict(sound.rows()), ledger)
    return points, [*changes, *ledger.changes.values()]
