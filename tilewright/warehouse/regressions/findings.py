"""The questions that commands and runs ask of the regression check."""

import datetime as dt

import polars as pl

from tilewright.warehouse.regressions.device import DEVICE
from tilewright.warehouse.regressions.events import State
from tilewright.warehouse.regressions.tables import Span
from tilewright.warehouse.regressions.upkeep import judge
from tilewright.warehouse.schema import Connection, fetch_frame

_DEVICE_SAMPLE = 30  # of its series, which is plenty to tell whether it is still slow


def findings(connection: Connection, target: str | None = None) -> pl.DataFrame:
    """Open ones first; among those failures, whole devices, and then the worst."""
    return fetch_frame(
        connection,
        """
        FROM regressions WHERE target = coalesce(?, target)
        ORDER BY status <> 'open', series DESC, slowdown DESC NULLS FIRST, id
        """,
        target,
    )


def count_waiting(connection: Connection, target: str | None = None) -> int:
    query = """
        SELECT count(*) FROM internal.latest_events
        WHERE state = 'waiting' AND target = coalesce(?, target)
        """
    return int(fetch_frame(connection, query, target).item())


def doubtful_instances(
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
        points, changes = judge(Span(connection, target, device, since, dt.date.max))
        newest = dict(points.sort("tick")["subject", "row_id"].rows())
        events = {(one.kind, one.subject, one.method, one.raised): one for one in changes}
        for event in events.values():
            if event.kind == "failure" and event.state is State.OPEN:
                ranked.append((float("inf"), event.row_id))
            elif event.state is State.WAITING and event.subject == DEVICE:
                timed = [newest[one] for one in event.members if one in newest]
                ranked += [(float("inf"), row_id) for row_id in timed[:_DEVICE_SAMPLE]]
            elif event.state is State.WAITING and not event.muted:
                ranked.append((event.size, newest[event.subject]))
    keys = {row[0]: row[1:] for row in rows["row_id", "problem", "family", "config"].rows()}
    ranked.sort(reverse=True)
    return list(dict.fromkeys(keys[row_id] for _, row_id in ranked if row_id in keys))
