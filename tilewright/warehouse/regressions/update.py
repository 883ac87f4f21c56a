"""Keeps the findings current. A change to a day is judged again from that day on.

So the outcome is the same in whatever order, and in however many loads, the history came.
"""

import datetime as dt
from collections.abc import Iterator

import polars as pl

from tilewright.warehouse.regressions import failures
from tilewright.warehouse.regressions.baselines import SeriesPoints
from tilewright.warehouse.regressions.detect import detect_slowdowns
from tilewright.warehouse.regressions.device import WHOLE_DEVICE
from tilewright.warehouse.regressions.events import EventLog, EventState, SeriesEvent
from tilewright.warehouse.regressions.points import with_best_times
from tilewright.warehouse.regressions.tables import DeviceDays
from tilewright.warehouse.schema import Connection, fetch_frame

_SPAN_ROWS = 250_000  # which bounds the memory
_DAY = "coalesce(measured_at::DATE, date)"


def update_findings(connection: Connection) -> None:
    """Bring the check's tables up to the rows of `added` and `removed`."""
    changed = connection.execute(
        f"""
        SELECT target, device, min({_DAY}) FROM (FROM added UNION ALL BY NAME FROM removed)
        WHERE quarantine_reason IS NULL AND NOT date_assumed GROUP BY ALL ORDER BY ALL
        """
    ).fetchall()
    for target, device, since in changed:
        DeviceDays(connection, target, device, since, dt.date.max).forget()
        for span in _spans(connection, target, device, since):
            span.save(*detect_events(span))


def _spans(
    connection: Connection, target: str, device: str | None, since: dt.date
) -> Iterator[DeviceDays]:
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
            yield DeviceDays(connection, target, device, since, until)
            since, rows = until, 0


def _subjects(points: pl.DataFrame) -> pl.Series:
    return pl.concat([points["subject"], points["problem"].drop_nulls()]).unique()


def detect_events(span: DeviceDays) -> tuple[pl.DataFrame, list[SeriesEvent]]:
    """The span's points, and each change that they make to an event. Nothing is written."""
    new = span.new_points()
    events = span.events(_subjects(new))
    failed, timed = new.filter("failed"), new.remove("failed").drop("failed", "is_wrong")
    judged, again = [], []
    changes: list[SeriesEvent] = []
    for method in timed["method"].unique().sort().to_list() or [None]:
        points = timed.filter(pl.col("method").eq_missing(method)).drop("method")
        history = span.history(_subjects(points), method)
        points = with_best_times(points, history).with_columns(method=pl.lit(method, pl.String))
        both = pl.concat([history, points], how="diagonal")
        ledger = EventLog([one for one in events if one.kind != "failure" and one.method == method])
        detect_slowdowns(SeriesPoints(both, method), ledger)
        judged.append(points)
        changes += ledger.changes.values()
        again.append(both.filter(pl.col("tick") > pl.col("tick").min().over("subject")))
    points = pl.concat(judged)

    ledger = EventLog([one for one in events if one.kind == "failure"])
    if ledger.by_subject or not failed.is_empty():
        passed = pl.concat([span.last_passes(failed["subject"]), points], how="diagonal")
        sound = pl.concat(again).filter(pl.col("leader").is_null())["tick"].value_counts()
        failures.detect_failures(
            failed.drop("method", "time_us"), passed, dict(sound.rows()), ledger
        )
    return points, [*changes, *ledger.changes.values()]


# MERGED: The questions that commands and runs ask of the regression check.

_DEVICE_SAMPLE = 30  # of its series, which is plenty to tell whether it is still slow


def list_findings(connection: Connection, target: str | None = None) -> pl.DataFrame:
    """Open ones first; among those failures, whole devices, and then the worst."""
    return fetch_frame(
        connection,
        """
        FROM regressions WHERE target = coalesce(?, target)
        ORDER BY status <> 'open', series DESC, slowdown DESC NULLS FIRST, id
        """,
        target,
    )


def count_suspects(connection: Connection, target: str | None = None) -> int:
    query = """
        SELECT count(*) FROM internal.latest_events
        WHERE state = 'waiting' AND target = coalesce(?, target)
        """
    return int(fetch_frame(connection, query, target).item())


def instances_to_retime(
    connection: Connection, target: str, date: dt.date
) -> list[tuple[str, str, str]]:
    """The keys of the instances that a partition has just made suspects of, or seen fail.

    The most telling come first. This judges `measurements` as it is, unstored rows included.
    """
    rows = fetch_frame(
        connection,
        """
        SELECT row_id::VARCHAR AS row_id, device, measured_at::DATE AS day, problem, family, config
        FROM measurements WHERE target = ? AND date = ? AND measured_at >= ?
        """,
        *(target, date, dt.datetime.now(dt.UTC).date() - dt.timedelta(days=1)),
    )
    ranked: list[tuple[float, str]] = []
    for device, since in rows.group_by("device").agg(pl.col("day").min()).rows():
        points, changes = detect_events(DeviceDays(connection, target, device, since, dt.date.max))
        newest = dict(points.sort("tick")["subject", "row_id"].rows())
        events = {(one.kind, one.subject, one.method, one.raised): one for one in changes}
        for event in events.values():
            if event.kind == "failure" and event.state is EventState.OPEN:
                ranked.append((float("inf"), event.row_id))
            elif event.state is EventState.WAITING and event.subject == WHOLE_DEVICE:
                timed = [newest[one] for one in event.members if one in newest]
                ranked += [(float("inf"), row_id) for row_id in timed[:_DEVICE_SAMPLE]]
            elif event.state is EventState.WAITING and not event.muted:
                ranked.append((event.size, newest[event.subject]))
    keys = {row[0]: row[1:] for row in rows["row_id", "problem", "family", "config"].rows()}
    ranked.sort(reverse=True)
    return list(dict.fromkeys(keys[row_id] for _, row_id in ranked if row_id in keys))
