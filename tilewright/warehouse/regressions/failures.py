"""Detects instances that used to pass and now fail, and their recoveries."""

import math
from collections.abc import Mapping

import polars as pl

from tilewright.warehouse.regressions.baselines import MIN_GROUP_SERIES
from tilewright.warehouse.regressions.device import DEVICE_WIDE_SHARE, most_common_version
from tilewright.warehouse.regressions.events import WHOLE_DEVICE, EventLog, EventState, SeriesEvent


def detect_failures(
    failed: pl.DataFrame, passed: pl.DataFrame, still_passing: Mapping[int, int], events: EventLog
) -> None:
    """Record in `events` the failures that begin or end with these points.

    `passed` includes the last pass before each failure. `still_passing` counts, for each tick, the
    instances that passed both then and earlier.
    """
    # One wrong answer outweighs any timing; one timing outweighs other failures.
    passed = passed.join(failed.filter("is_wrong"), ["subject", "tick"], "anti")
    failed = failed.join(passed, ["subject", "tick"], "anti")
    good = passed.select(
        "subject", "method", "time_us", last_good="tick", last_good_version="version"
    )
    broken = failed.sort("tick", "subject").join_asof(
        good.sort("last_good", "method"),
        left_on="tick",
        right_on="last_good",
        by="subject",
        check_sortedness=False,
    )
    broken = broken.filter(pl.col("last_good").is_not_null())
    subjects = [*broken["subject"], *events.by_subject, *_device_members(events)]
    is_relevant = pl.col("subject").is_in(pl.Series(subjects, dtype=pl.UInt64).implode())
    passed = passed.filter(pl.col("row_id").is_not_null(), is_relevant)
    failures, passes = (rows.partition_by("tick", as_dict=True) for rows in (broken, passed))
    for key in sorted(failures.keys() | passes.keys()):
        [tick], rows = key, failures.get(key, broken.clear())
        if key in passes:
            _record_recoveries(tick, set(passes[key]["subject"]), set(rows["subject"]), events)
        members = _device_members(events)
        is_new = [not (item in members or _open_events(events, item)) for item in rows["subject"]]
        if any(is_new):
            for event in _failure_events(tick, rows.filter(is_new), still_passing.get(tick, 0)):
                events.record(event)


def _open_events(events: EventLog, subject: int) -> list[SeriesEvent]:
    return [event for event in events.events_of(subject) if event.state is EventState.OPEN]


def _device_members(events: EventLog) -> set[int]:
    """Return the instances that an open failure of the whole device already covers."""
    return {subject for event in _open_events(events, WHOLE_DEVICE) for subject in event.members}


def _record_recoveries(tick: int, passing: set[int], failing: set[int], events: EventLog) -> None:
    ended = [event for subject in passing for event in _open_events(events, subject)]
    ended += [
        event
        for event in _open_events(events, WHOLE_DEVICE)
        if len(passing.intersection(event.members)) > len(failing.intersection(event.members))
    ]
    for event in ended:
        events.record(event.at(tick, state=EventState.RECOVERED, recovered=tick))


def _failure_events(tick: int, rows: pl.DataFrame, still_passing: int) -> list[SeriesEvent]:
    """Return an event for each new failure, or one for the whole device if most instances fail."""
    events = [
        SeriesEvent(
            *("failure", row["subject"], row["method"], tick, tick, EventState.OPEN, tick),
            *(row["row_id"], row["version"], row["last_good"], row["last_good_version"]),
            baseline=math.log(row["time_us"]),
        )
        for row in rows.iter_rows(named=True)
    ]
    if len(events) < max(MIN_GROUP_SERIES, DEVICE_WIDE_SHARE * (len(events) + still_passing)):
        return events
    device_event = events[0].at(
        tick,
        subject=WHOLE_DEVICE,
        version=most_common_version(rows["version"]),
        last_good=rows["last_good"].max(),
        last_good_version=most_common_version(rows["last_good_version"]),
        members=tuple(event.subject for event in events),
        member_baselines=tuple(event.baseline for event in events),
        family=rows["family"][0] if rows["family"].n_unique() == 1 else None,
    )
    return [device_event]
