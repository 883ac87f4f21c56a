"""Keeps the findings up to date, and names the instances that a run should time again.

When a day's rows change, that day and all later ones are checked again. So the findings do not
depend on the order of the loads, or on how the rows were divided among them.
"""

import datetime as dt
import math
from collections.abc import Iterator, Sequence

import polars as pl

from tilewright.warehouse.regressions.baselines import SeriesPoints
from tilewright.warehouse.regressions.detect import detect_failures, detect_slowdowns
from tilewright.warehouse.regressions.events import WHOLE_DEVICE, EventLog, EventState, SeriesEvent
from tilewright.warehouse.regressions.points import with_best_times
from tilewright.warehouse.regressions.tables import DeviceDays
from tilewright.warehouse.schema import Connection, fetch_frame

_ROWS_PER_PASS = 250_000  # to bound the memory
_DEVICE_SAMPLE_SERIES = 30  # plenty to tell whether a device is still slow
_IS_CHECKED = "quarantine_reason IS NULL AND branch IS NULL AND NOT date_assumed"
_DAY = "coalesce(measured_at::DATE, date)"


def update_findings(connection: Connection, changed_tables: Sequence[str]) -> None:
    """Update the check's tables, given the tables of the measurements just added or removed."""
    changed = " UNION ALL BY NAME ".join(f"FROM {table}" for table in changed_tables)
    devices = connection.execute(
        f"""
        SELECT target, device, min({_DAY}) FROM ({changed})
        WHERE {_IS_CHECKED} GROUP BY ALL ORDER BY ALL
        """
    ).fetchall()
    for target, device, since in devices:
        DeviceDays(connection, target, device, since, dt.date.max).delete_from_start()
        for days in _split_days(connection, target, device, since):
            days.save(*detect_events(days))


def _split_days(
    connection: Connection, target: str, device: str | None, since: dt.date
) -> Iterator[DeviceDays]:
    """Divide a device's days from `since` on into ranges of about `_ROWS_PER_PASS` rows."""
    on_device = "FROM measurements WHERE target = $1 AND device IS NOT DISTINCT FROM $2"
    days = connection.execute(
        f"""
        SELECT {_DAY}, count(*) FROM (
            {on_device} AND measured_at >= $3
            UNION ALL {on_device} AND measured_at IS NULL AND date >= $3
        )
        WHERE {_IS_CHECKED} GROUP BY 1 ORDER BY 1
        """,
        [target, device, since],
    ).fetchall()
    rows = 0
    for day, count in days:
        rows += count
        if rows >= _ROWS_PER_PASS or day == days[-1][0]:
            until = day + dt.timedelta(days=1)
            yield DeviceDays(connection, target, device, since, until)
            since, rows = until, 0


def _subjects(points: pl.DataFrame) -> pl.Series:
    return pl.concat([points["subject"], points["problem"].drop_nulls()]).unique()


def detect_events(days: DeviceDays) -> tuple[pl.DataFrame, list[SeriesEvent]]:
    """Return the days' points, and each change that they make to an event. Nothing is written."""
    new = days.new_points()
    earlier = days.earlier_events(_subjects(new))
    failed, timed = new.filter("failed"), new.remove("failed").drop("failed", "is_wrong")
    points_by_method, series_by_method = [], []
    changes: list[SeriesEvent] = []
    for method in timed["method"].unique().sort().to_list() or [None]:
        points = timed.filter(pl.col("method").eq_missing(method)).drop("method")
        history = days.history(_subjects(points), method)
        points = with_best_times(points, history).with_columns(method=pl.lit(method, pl.String))
        series = pl.concat([history, points], how="diagonal")
        events = EventLog([e for e in earlier if e.kind != "failure" and e.method == method])
        detect_slowdowns(arrays := SeriesPoints(series, method), events)
        changes += events.changes.values()
        points_by_method.append(points.join(arrays.anchors(), ["subject", "tick"], "left"))
        series_by_method.append(series)
    points = pl.concat(points_by_method)

    events = EventLog([event for event in earlier if event.kind == "failure"])
    if events.by_subject or not failed.is_empty():
        passed = pl.concat([days.last_passes(failed["subject"]), points], how="diagonal")
        is_repeat = pl.col("tick") > pl.col("tick").min().over("subject")
        repeats = pl.concat(series.filter(is_repeat) for series in series_by_method)
        still_passing = repeats.filter(pl.col("leader").is_null())["tick"].value_counts()
        detect_failures(
            failed.drop("method", "time_us"), passed, dict(still_passing.rows()), events
        )
    return points, [*changes, *events.changes.values()]


def instances_to_retime(
    connection: Connection, target: str, date: dt.date
) -> list[tuple[str, str, str]]:
    """Return the keys of the instances that a run's stored rounds show as suspects or failures.

    Failures and a sample of a slow device's series come first, and then the largest slowdowns.
    """
    rows = fetch_frame(
        connection,
        """
        SELECT row_id::VARCHAR AS row_id, device, measured_at::DATE AS day, problem, family, config
        FROM measurements WHERE target = ? AND date = ? AND measured_at >= ? AND branch IS NULL
        """,
        *(target, date, dt.datetime.now(dt.UTC).date() - dt.timedelta(days=1)),
    )
    ranked: list[tuple[float, str]] = []
    for device, since in rows.group_by("device").agg(pl.col("day").min()).rows():
        points, changes = detect_events(DeviceDays(connection, target, device, since, dt.date.max))
        newest_rows = dict(points.sort("tick")["subject", "row_id"].rows())
        latest = {(e.kind, e.subject, e.method, e.raised): e for e in changes}
        for event in latest.values():
            if event.kind == "failure" and event.state is EventState.OPEN:
                ranked.append((math.inf, event.row_id))
            elif event.state is EventState.WAITING and event.subject == WHOLE_DEVICE:
                timed = [newest_rows[member] for member in event.members if member in newest_rows]
                ranked += [(math.inf, row_id) for row_id in timed[:_DEVICE_SAMPLE_SERIES]]
            elif event.state is EventState.WAITING and not event.muted:
                ranked.append((event.size, newest_rows[event.subject]))
    keys = {row[0]: row[1:] for row in rows["row_id", "problem", "family", "config"].rows()}
    ranked.sort(reverse=True)
    return list(dict.fromkeys(keys[row_id] for _, row_id in ranked if row_id in keys))
