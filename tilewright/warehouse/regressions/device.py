"""A slowdown of the whole device: one event, which stands for those of its series."""

import math

import numpy as np
import polars as pl

from tilewright.warehouse.regressions.baselines import (
    MAD_TO_STD,
    MIN_GROUP_SERIES,
    Baselines,
    Flags,
    Ints,
    TickWindows,
    row_quantile,
)
from tilewright.warehouse.regressions.events import EventLog, EventState, SeriesEvent

WHOLE_DEVICE = 0  # its subject
DEVICE_WIDE_SHARE = 0.75

_MIN_DEVICE_EFFECT = math.log(1.04)  # lower than a series', since many series measure it better
_SIGNIFICANT = 4  # times the noise that the series share
_MIN_SHARED_TICKS = 5  # ticks


def follow(windows: TickWindows, ledger: EventLog) -> tuple[Ints, SeriesEvent | None]:
    """Take the device's events through a tick.

    Returns where they start each series' baseline, and the slowdown that this tick confirms.
    """
    families = windows.points.frame["family"].gather(windows.rows)
    starts, confirmed = np.zeros(len(families), np.int64), None
    for event in ledger.of(WHOLE_DEVICE):
        is_waiting = event.state is EventState.WAITING
        if (is_waiting or event.is_followed) and (excess := _excess(event, windows)) is not None:
            if is_waiting and excess < event.bar:
                event = event.at(windows.tick, state=EventState.CLEARED)
            else:
                event = event.after(windows.tick, excess)
            ledger.note(event)
        if is_waiting and event.state is EventState.OPEN:
            confirmed = event  # the old baselines serve once more, for series that stand out
        else:
            concerns = (families == event.family).to_numpy() if event.family else True
            starts = np.maximum(starts, event.level_start * concerns)
    return starts, confirmed


def _excess(event: SeriesEvent, windows: TickWindows) -> float | None:
    """How much slower than before the event its series are now, if enough of them were timed."""
    pairs = zip(event.members, event.member_baselines, strict=True)
    excess = [windows.now[windows.index[one]] - old for one, old in pairs if one in windows.index]
    return (
        float(np.median(excess))
        if len(excess) >= min(MIN_GROUP_SERIES, len(event.members) / 2)
        else None
    )


def common_shift(windows: TickWindows, baselines: Baselines, voters: Flags) -> SeriesEvent | None:
    """A slowdown that most of the voters share. It is `CLEARED` if it is too small to report."""
    points, rows = windows.points, windows.rows[voters]
    if len(rows) < MIN_GROUP_SERIES:
        return None
    excess = (windows.now - baselines.level)[voters]
    size = float(np.median(excess))
    if size <= _MIN_DEVICE_EFFECT / 4 or np.mean(excess > size / 2) < DEVICE_WIDE_SHARE:
        return None

    bar = min(size / 2, _MIN_DEVICE_EFFECT)
    repeats = excess[points.repeated[rows]]
    if size < max(_MIN_DEVICE_EFFECT, _SIGNIFICANT * _shared_noise(baselines, voters)):
        state = EventState.CLEARED
    else:
        state = (
            EventState.OPEN
            if len(repeats) >= MIN_GROUP_SERIES and np.median(repeats) >= bar
            else EventState.WAITING
        )
    families = points.frame["family"].gather(rows).unique()
    return SeriesEvent(
        kind="device",
        subject=WHOLE_DEVICE,
        method=points.method,
        raised=windows.tick,
        as_of=windows.tick,
        state=state,
        onset=windows.tick,
        row_id=points.row_ids[int(rows[0])],
        version=most_common_version(points.versions.gather(rows)),
        last_good=int(points.tick[rows - 1].max()),
        last_good_version=most_common_version(points.versions.gather(rows - 1)),
        sizes=(size,),
        bar=bar,
        members=tuple(points.subject[rows].tolist()),
        member_baselines=tuple(baselines.level[voters].tolist()),
        spread=MAD_TO_STD * float(np.median(abs(excess - size))),
        family=families[0] if len(families) == 1 else None,
    )


def _shared_noise(baselines: Baselines, voters: Flags) -> float:
    """How the device as a whole strays from day to day, which no number of series averages out."""
    by_tick = baselines.residuals[voters].T
    by_tick = by_tick[np.mean(~np.isnan(by_tick), axis=1) >= 0.5]
    if len(by_tick) < _MIN_SHARED_TICKS:
        return float(np.median(baselines.noise[voters]))
    return MAD_TO_STD * float(np.median(abs(row_quantile(by_tick, 0.5))))


def most_common_version(versions: pl.Series) -> str | None:
    version: str | None = versions.mode().sort()[0]
    return version
