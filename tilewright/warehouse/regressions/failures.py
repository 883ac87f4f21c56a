"""Instances that used to pass, and now fail."""

import math
from collections.abc import Mapping

import polars as pl

from tilewright.warehouse.regressions.baselines import MIN_GROUP_SERIES
from tilewright.warehouse.regressions.device import (
    DEVICE_WIDE_SHARE,
    WHOLE_DEVICE,
    most_common_version,
)
from tilewright.warehouse.regressions.events import EventLog, EventState, SeriesEvent


def detect_failures(
    failed: pl.DataFrame, passed: pl.DataFrame, sound: Mapping[int, int], ledger: EventLog
) -> None:
    """`passed` holds at least each failed instance's last pass before each failure.

    `sound` is how many instances passed at each tick that had passed before.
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
    watched = pl.Series(
        [*broken["subject"], *ledger.by_subject, *_members(ledger)], dtype=pl.UInt64
    )
    passed = passed.filter(
        pl.col("row_id").is_not_null(), pl.col("subject").is_in(watched.implode())
    )
    failures, passes = (rows.partition_by("tick", as_dict=True) for rows in (broken, passed))
    for key in sorted(failures.keys() | passes.keys()):
        [tick], rows = key, failures.get(key, broken.clear())
        if key in passes:
            _recover(tick, set(passes[key]["subject"]), set(rows["subject"]), ledger)
        members = _members(ledger)
        is_news = [one not in members and not _open(ledger, one) for one in rows["subject"]]
        if any(is_news):
            for event in _events(tick, rows.filter(is_news), sound.get(tick, 0)):
                ledger.note(event)


def _open(ledger: EventLog, subject: int) -> list[SeriesEvent]:
    return [event for event in ledger.of(subject) if event.state is EventState.OPEN]


def _members(ledger: EventLog) -> set[int]:
    """The instances that an open failure of the whole device stands for."""
    return {subject for event in _open(ledger, WHOLE_DEVICE) for subject in event.members}


def _recover(tick: int, passing: set[int], failing: set[int], ledger: EventLog) -> None:
    ended = [event for subject in passing for event in _open(ledger, subject)]
    ended += [
        event
        for event in _open(ledger, WHOLE_DEVICE)
        if len(passing.intersection(event.members)) > len(failing.intersection(event.members))
    ]
    for event in ended:
        ledger.note(event.at(tick, state=EventState.RECOVERED, recovered=tick))


def _events(tick: int, rows: pl.DataFrame, sound: int) -> list[SeriesEvent]:
    events = [
        SeriesEvent(
            *("failure", row["subject"], row["method"], tick, tick, EventState.OPEN, tick),
            *(row["row_id"], row["version"], row["last_good"], row["last_good_version"]),
            baseline=math.log(row["time_us"]),
        )
        for row in rows.iter_rows(named=True)
    ]
    if len(events) < max(MIN_GROUP_SERIES, DEVICE_WIDE_SHARE * (len(events) + sound)):
        return events
    whole = events[0].at(
        tick,
        subject=WHOLE_DEVICE,
        version=most_common_version(rows["version"]),
        last_good=rows["last_good"].max(),
        last_good_version=most_common_version(rows["last_good_version"]),
        members=tuple(event.subject for event in events),
        member_baselines=tuple(event.baseline for event in events),
        family=rows["family"][0] if rows["family"].n_unique() == 1 else None,
    )
    return [whole]
