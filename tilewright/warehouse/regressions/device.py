"""Detects a slowdown of a whole device, and reports it as one event in place of one per series."""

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
from tilewright.warehouse.regressions.events import WHOLE_DEVICE, EventLog, EventState, SeriesEvent

DEVICE_WIDE_SHARE = 0.75  # of the series

_MIN_DEVICE_EFFECT = math.log(1.04)  # lower than for one series, since many measure it better
_MIN_SIGNAL_TO_NOISE = 4
_MIN_SHARED_TICKS = 5


def update_device_events(windows: TickWindows, events: EventLog) -> tuple[Ints, SeriesEvent | None]:
    """Update the whole device's events with one tick's points.

    Returns the tick at which those events start each series' baseline, and the slowdown that this
    tick confirms, if any.
    """
    starts, confirmed = np.zeros(len(windows.rows), np.int64), None
    for event in events.events_of(WHOLE_DEVICE):
        is_waiting = event.state is EventState.WAITING
        if (is_waiting or event.is_tracked) and (excess := _excess(event, windows)) is not None:
            if is_waiting and excess < event.bar:
                event = event.at(windows.tick, state=EventState.CLEARED)
            else:
                event = event.with_point(windows.tick, excess)
            events.record(event)
        if is_waiting and event.state is EventState.OPEN:
            confirmed = event  # keep the old baselines once more, to find series that stand out
        else:
            families = windows.points.families.gather(windows.rows)
            is_affected = (families == event.family).to_numpy() if event.family else True
            starts = np.maximum(starts, event.baseline_start * is_affected)
    return starts, confirmed


def _excess(event: SeriesEvent, windows: TickWindows) -> float | None:
    """Return how much slower the event's series are than before it, or None if too few ran."""
    excess = [
        windows.now[windows.index[subject]] - baseline
        for subject, baseline in zip(event.members, event.member_baselines, strict=True)
        if subject in windows.index
    ]
    is_enough = len(excess) >= min(MIN_GROUP_SERIES, len(event.members) / 2)
    return float(np.median(excess)) if is_enough else None


def find_common_slowdown(
    windows: TickWindows, baselines: Baselines, eligible: Flags
) -> SeriesEvent | None:
    """Return a slowdown that most eligible series share. One too small to report is `CLEARED`."""
    points, rows = windows.points, windows.rows[eligible]
    if len(rows) < MIN_GROUP_SERIES:
        return None
    excess = (windows.now - baselines.level)[eligible]
    size = float(np.median(excess))
    if size <= _MIN_DEVICE_EFFECT / 4 or np.mean(excess > size / 2) < DEVICE_WIDE_SHARE:
        return None

    bar = min(size / 2, _MIN_DEVICE_EFFECT)
    retimed = excess[points.repeated[rows]]
    if size < max(_MIN_DEVICE_EFFECT, _MIN_SIGNAL_TO_NOISE * _shared_noise(baselines, eligible)):
        state = EventState.CLEARED
    elif len(retimed) >= MIN_GROUP_SERIES and np.median(retimed) >= bar:
        state = EventState.OPEN
    else:
        state = EventState.WAITING
    families = points.families.gather(rows).unique()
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
        member_baselines=tuple(baselines.level[eligible].tolist()),
        spread=MAD_TO_STD * float(np.median(abs(excess - size))),
        family=families[0] if len(families) == 1 else None,
    )


def _shared_noise(baselines: Baselines, eligible: Flags) -> float:
    """Return the day-to-day noise of the device as a whole, which more series cannot reduce."""
    by_tick = baselines.residuals[eligible].T
    by_tick = by_tick[np.mean(~np.isnan(by_tick), axis=1) >= 0.5]
    if len(by_tick) < _MIN_SHARED_TICKS:
        return float(np.median(baselines.noise[eligible]))
    return MAD_TO_STD * float(np.median(abs(row_quantile(by_tick, 0.5))))


def most_common_version(versions: pl.Series) -> str | None:
    version: str | None = versions.mode().sort()[0]
    return version
