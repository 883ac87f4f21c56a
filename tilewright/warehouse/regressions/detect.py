"""Detects slowdowns, failures, recoveries and lasting speed-ups in one device's series.

A slowdown or failure that most series share is one event of the whole device.
"""

import math
import statistics
from collections.abc import Mapping
from itertools import pairwise, takewhile

import numpy as np
import polars as pl

from tilewright.warehouse.regressions.baselines import (
    MAD_TO_STD,
    MIN_EFFECT,
    MIN_GROUP_SERIES,
    Baselines,
    Flags,
    Floats,
    Ints,
    SeriesPoints,
    TickWindows,
    estimate_baselines,
    row_quantile,
)
from tilewright.warehouse.regressions.drift import (
    ERROR_PER_NOISE,
    RECENT_POINTS,
    Drift,
    measure_drift,
)
from tilewright.warehouse.regressions.events import WHOLE_DEVICE, EventLog, EventState, SeriesEvent

_MAX_SUSPECT_POINTS = 8  # that a suspect keeps out of its baseline
_FASTER_POINTS = 4  # so many fast points in a row become the baseline
_SUSPECT_STANDARD_ERRORS = 3.5
# Two slow points agree if they differ by less than this many times the noise, or by the minimum.
_TOLERANCE, _MIN_TOLERANCE = 3 * math.sqrt(2), 0.01
_LASTING_POINTS = 4  # so many slow points in a row are not spikes, even if they disagree
# With more pairs of spikes a day than these, two slow points must agree; or there must be three.
_RARE_SPIKE_PAIRS, _COMMON_SPIKE_PAIRS = 0.003, 0.05
_MIN_SPIKE_HISTORY = 10  # points
_MANY_SERIES = 100
# A step from a series' first point may be only the end of a dip. Within one version it must be
# large, and it must clearly exceed the device's dips unless it is huge.
_LARGE_STEP, _HUGE_STEP = math.log(1.15), math.log(1.45)

_DEVICE_WIDE_SHARE = 0.75  # of the series
_MIN_DEVICE_EFFECT = math.log(1.04)  # lower than for one series, since many measure it better
_MIN_SIGNAL_TO_NOISE = 4
_MIN_SHARED_TICKS = 5
_DRIFT_FIELDS = "state", "onset", "version", "last_good", "last_good_version", "bar", "gradual"


def detect_slowdowns(points: SeriesPoints, events: EventLog) -> None:
    """Go through the new points in order, and record in `events` what they show."""
    for windows in points.windows():
        _check_tick(windows, events)


def _check_tick(windows: TickWindows, events: EventLog) -> None:
    tick = windows.tick
    starts, device_event = _update_device_events(windows, events)
    ends = np.full(len(starts), device_event.onset if device_event else tick)
    suspects: dict[int, SeriesEvent] = {}
    tracked: list[tuple[int, SeriesEvent]] = []
    for subject in events.by_subject.keys() & windows.index.keys():
        series = windows.index[subject]
        for event in events.events_of(subject):
            if event.state is EventState.WAITING:
                suspects[series] = event
                end = max(event.onset, windows.earlier_ticks[series, -_MAX_SUSPECT_POINTS])
                ends[series] = min(ends[series], end)
            elif event.is_tracked:
                tracked.append((series, event))
                if windows.now[series] - event.baseline >= event.bar:
                    starts[series] = max(starts[series], event.onset)
                    continue
            starts[series] = max(starts[series], event.baseline_start)

    baselines = estimate_baselines(windows, starts, ends)
    for series, event in tracked:
        excess = float(windows.now[series]) - event.baseline
        events.record(event.with_point(tick, excess, baselines.spike_pairs > _RARE_SPIKE_PAIRS))
    if not device_event:
        eligible = (baselines.count > 0) & ~windows.points.muted[windows.rows]
        eligible[list(suspects)] = False  # a day may time nothing but suspects
        device_event = _find_common_slowdown(windows, baselines, eligible)
        if device_event and device_event.state is not EventState.CLEARED:
            events.record(device_event)

    threshold = MIN_EFFECT + (device_event.size if device_event else 0)
    is_slow = windows.now - baselines.level >= threshold
    for series in {*np.flatnonzero(is_slow).tolist(), *suspects}:
        found, suspect = None, suspects.get(series)
        if is_slow[series]:
            found = _check_series(windows, baselines, series, int(starts[series]), device_event)
        if found and suspect:
            events.record(found.at(tick, raised=suspect.raised, row_id=suspect.row_id))
        elif found:
            events.record(found)
        elif suspect:
            events.record(suspect.at(tick, state=EventState.CLEARED))
    drift = measure_drift(windows, baselines, starts)
    is_step = device_event and device_event.state is not EventState.CLEARED
    if not is_step and not any(_is_new_finding(e, tick) for e in events.events_of(WHOLE_DEVICE)):
        _record_drift(windows, baselines, drift, events)
    _record_speedups(windows, baselines, events)


def _check_series(
    windows: TickWindows,
    baselines: Baselines,
    series: int,
    start: int,
    device_event: SeriesEvent | None,
) -> SeriesEvent | None:
    """Return a suspect or a finding, if the series is slower than the device's event explains."""
    points, row = windows.points, int(windows.rows[series])
    first = row - int((windows.earlier_ticks[series] >= start).sum())
    level, noise = float(baselines.level[series]), float(baselines.noise[series])
    excess = points.time[first : row + 1] - level
    min_effect = MIN_EFFECT
    if device_event:
        excess -= device_event.size * (points.tick[first : row + 1] >= device_event.onset)
        min_effect = max(min_effect, 4 * device_event.spread)
    now = float(excess[-1])
    if now < min_effect:
        return None

    # The slowdown began where the points last rose past half its size, and after the first point.
    half = (min(now, excess[-2]) if excess[-2] >= min_effect else now) / 2
    sizes = list(takewhile(lambda size: size > half, excess[:0:-1].tolist()))[::-1]
    tolerance = max(_TOLERANCE * noise, _MIN_TOLERANCE)
    onset = row + 1 - len(sizes)
    before, version, following = (points.versions[min(onset + i, row)] for i in (-1, 0, 1))
    if len(sizes) > 1 and sizes[0] > sizes[1] + tolerance and before == version != following:
        # The first slow point was a spike in the old version, just before the new one came.
        sizes, onset, before, version = sizes[1:], onset + 1, version, following

    timings = len(sizes) + int(points.repeated[row])
    size = statistics.median(sizes)
    min_first_step = max(
        _LARGE_STEP * (before == version), min(1.5 * baselines.max_dip, _HUGE_STEP)
    )
    is_confirmed = (
        timings >= 2
        and statistics.median_low(sizes) >= min_effect
        and size > baselines.critical_value(series) * baselines.standard_error(series, timings)
        and (points.repeated[row] or _outlasts_spikes(sizes, tolerance, baselines, series))
        and (baselines.count[series] > 1 or size >= min_first_step)
    )
    if not is_confirmed and now < _SUSPECT_STANDARD_ERRORS * baselines.standard_error(series, 1):
        return None
    return SeriesEvent(
        kind="problem" if points.is_problem[row] else "instance",
        subject=int(points.subject[row]),
        method=points.method,
        raised=windows.tick,
        as_of=windows.tick,
        state=EventState.OPEN if is_confirmed else EventState.WAITING,
        onset=int(points.tick[onset]),
        row_id=points.row_ids[row],
        version=version,
        last_good=int(points.tick[onset - 1]),
        last_good_version=before,
        baseline=level,
        sizes=tuple(sizes),
        bar=min(size / 2, max(MIN_EFFECT, 2 * noise)),
        muted=bool(points.muted[onset]),
    )


def _outlasts_spikes(
    sizes: list[float], tolerance: float, baselines: Baselines, series: int
) -> bool:
    """Return whether so many slow points in a row are unlikely to be spikes, on this device."""
    if baselines.spike_pairs <= _RARE_SPIKE_PAIRS or len(sizes) >= _LASTING_POINTS:
        return True
    if min(sizes) > baselines.max_spike + _LARGE_STEP:
        return True
    agree = any(high - low <= tolerance for low, high in pairwise(sorted(sizes)))
    # A young device has not yet shown whether its spikes cluster, which matters with many series.
    # A step on a series' second day has its own, stricter test.
    is_young = baselines.count.max() < _MIN_SPIKE_HISTORY and baselines.count[series] > 1
    may_cluster = is_young and len(baselines.count) >= _MANY_SERIES
    needs_three = may_cluster or baselines.spike_pairs > _COMMON_SPIKE_PAIRS
    return agree and (len(sizes) > 2 or not needs_three)


def _record_drift(
    windows: TickWindows, baselines: Baselines, drift: Drift, events: EventLog
) -> None:
    """Record the series that drifted from their anchors, or one event if the whole device did."""
    points, tick = windows.points, windows.tick
    eligible = ~np.isnan(drift.anchor)
    for subject in events.by_subject.keys() & windows.index.keys():
        if any(_is_new_finding(event, tick) for event in events.events_of(subject)):
            eligible[windows.index[subject]] = False
    shown = eligible & ~points.muted[windows.rows]
    common, min_effect = 0.0, MIN_EFFECT
    if _common_size(drift.floor[shown]):
        common = float(np.median(drift.size[shown]))
        event = _device_event(windows, shown, drift.anchor, drift.size)
        min_effect = max(min_effect, 4 * event.spread)
        noise = ERROR_PER_NOISE * _shared_noise(baselines, shown)
        if common >= max(_MIN_DEVICE_EFFECT, _MIN_SIGNAL_TO_NOISE * noise):
            first = int(np.flatnonzero(shown)[0])
            dated = _drift_event(windows, drift, first, np.median(drift.recent[shown], axis=0))
            dates = {name: getattr(dated, name) for name in _DRIFT_FIELDS}
            events.record(event.at(tick, **dates))
            return
    for series in np.flatnonzero(eligible & (drift.floor - common >= min_effect)).tolist():
        error = drift.standard_error[series]
        if drift.size[series] - common > baselines.critical_value(series) * error:
            event = _drift_event(windows, drift, series, drift.recent[series])
            for suspect in events.events_of(event.subject):
                if suspect.state is EventState.WAITING:
                    event = event.at(tick, raised=suspect.raised, row_id=suspect.row_id)
            events.record(event)


def _is_new_finding(event: SeriesEvent, tick: int) -> bool:
    return event.as_of == tick and event.state not in (EventState.WAITING, EventState.CLEARED)


def _drift_event(windows: TickWindows, drift: Drift, series: int, recent: Floats) -> SeriesEvent:
    """Return a finding that begins with the first of the recent points that is clearly slow."""
    points, row, size = windows.points, int(windows.rows[series]), float(np.median(recent))
    skipped = int(np.argmax(recent > size * 2 / 3))
    onset = row + 1 - RECENT_POINTS + skipped
    # The last good point is the last one near the anchor, or else the oldest of the window.
    first = row - int((windows.earlier_ticks[series] >= points.anchor_start[row]).sum())
    near = np.flatnonzero(points.time[first:onset] - drift.anchor[series] < size / 4)
    last_good = first + int(near.max(initial=0))
    return SeriesEvent(
        kind="problem" if points.is_problem[row] else "instance",
        subject=int(points.subject[row]),
        method=points.method,
        raised=windows.tick,
        as_of=windows.tick,
        state=EventState.OPEN,
        onset=int(points.tick[onset]),
        row_id=points.row_ids[row],
        version=points.versions[onset],
        last_good=int(points.tick[last_good]),
        last_good_version=points.versions[last_good],
        baseline=float(drift.anchor[series]),
        sizes=tuple(recent[skipped:].tolist()),
        bar=min(size / 3, MIN_EFFECT),
        muted=bool(points.muted[row]),
        gradual=True,
    )


def _record_speedups(windows: TickWindows, baselines: Baselines, events: EventLog) -> None:
    """Make a lasting speed-up the new baseline, so that losing it again is detected."""
    points, tick, lag = windows.points, windows.tick, _FASTER_POINTS - 1
    slowest = np.c_[baselines.residuals[:, -lag:], windows.now - baselines.level].max(axis=1)
    faster = np.flatnonzero(slowest < -MIN_EFFECT / 2)
    faster = faster[slowest[faster] < row_quantile(baselines.residuals[faster, :-lag], 0.2)]
    for row in windows.rows[faster].tolist():
        kind = "problem" if points.is_problem[row] else "instance"
        identity = kind, int(points.subject[row]), points.method, tick
        onset = int(points.tick[row - lag])
        events.record(SeriesEvent(*identity, tick, EventState.FASTER, onset, points.row_ids[row]))


def _update_device_events(
    windows: TickWindows, events: EventLog
) -> tuple[Ints, SeriesEvent | None]:
    """Update the whole device's events with one tick's points.

    Returns the tick at which those events start each series' baseline, and the slowdown that this
    tick confirms, if any.
    """
    starts, confirmed = np.zeros(len(windows.rows), np.int64), None
    for event in events.events_of(WHOLE_DEVICE):
        is_waiting = event.state is EventState.WAITING
        if (is_waiting or event.is_tracked) and (
            excess := _device_excess(event, windows)
        ) is not None:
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


def _device_excess(event: SeriesEvent, windows: TickWindows) -> float | None:
    """Return how much slower the event's series are than before it, or None if too few ran."""
    excess = [
        windows.now[windows.index[subject]] - baseline
        for subject, baseline in zip(event.members, event.member_baselines, strict=True)
        if subject in windows.index
    ]
    is_enough = len(excess) >= min(MIN_GROUP_SERIES, len(event.members) / 2)
    return float(np.median(excess)) if is_enough else None


def _find_common_slowdown(
    windows: TickWindows, baselines: Baselines, eligible: Flags
) -> SeriesEvent | None:
    """Return a slowdown that most eligible series share. One too small to report is `CLEARED`."""
    excess = windows.now - baselines.level
    if not (size := _common_size(excess[eligible])):
        return None
    event = _device_event(windows, eligible, baselines.level, excess)
    retimed = excess[eligible & windows.points.repeated[windows.rows]]
    if size < max(_MIN_DEVICE_EFFECT, _MIN_SIGNAL_TO_NOISE * _shared_noise(baselines, eligible)):
        return event.at(windows.tick, state=EventState.CLEARED)
    if len(retimed) >= MIN_GROUP_SERIES and np.median(retimed) >= event.bar:
        return event.at(windows.tick, state=EventState.OPEN)
    return event


def _common_size(excess: Floats) -> float:
    """Return the median excess if there are many series and most of them share it, or else 0."""
    size = float(np.median(excess)) if len(excess) >= MIN_GROUP_SERIES else 0.0
    is_common = size > _MIN_DEVICE_EFFECT / 4 and np.mean(excess > size / 2) >= _DEVICE_WIDE_SHARE
    return size if is_common else 0.0


def _device_event(
    windows: TickWindows, members: Flags, levels: Floats, excess: Floats
) -> SeriesEvent:
    """Return a suspected slowdown of the whole device, by `excess` over the members' levels."""
    points, rows, size = windows.points, windows.rows[members], float(np.median(excess[members]))
    families = points.families.gather(rows).unique()
    return SeriesEvent(
        kind="device",
        subject=WHOLE_DEVICE,
        method=points.method,
        raised=windows.tick,
        as_of=windows.tick,
        state=EventState.WAITING,
        onset=windows.tick,
        row_id=points.row_ids[int(rows[0])],
        version=_most_common_version(points.versions.gather(rows)),
        last_good=int(points.tick[rows - 1].max()),
        last_good_version=_most_common_version(points.versions.gather(rows - 1)),
        sizes=(size,),
        bar=min(size / 2, _MIN_DEVICE_EFFECT),
        members=tuple(points.subject[rows].tolist()),
        member_baselines=tuple(levels[members].tolist()),
        spread=MAD_TO_STD * float(np.median(abs(excess[members] - size))),
        family=families[0] if len(families) == 1 else None,
    )


def _shared_noise(baselines: Baselines, eligible: Flags) -> float:
    """Return the day-to-day noise of the device as a whole, which more series cannot reduce."""
    by_tick = baselines.residuals[eligible].T
    by_tick = by_tick[np.mean(~np.isnan(by_tick), axis=1) >= 0.5]
    if len(by_tick) < _MIN_SHARED_TICKS:
        return float(np.median(baselines.noise[eligible]))
    return MAD_TO_STD * float(np.median(abs(row_quantile(by_tick, 0.5))))


def _most_common_version(versions: pl.Series) -> str | None:
    version: str | None = versions.mode().sort()[0]
    return version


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
    if len(events) < max(MIN_GROUP_SERIES, _DEVICE_WIDE_SHARE * (len(events) + still_passing)):
        return events
    device_event = events[0].at(
        tick,
        subject=WHOLE_DEVICE,
        version=_most_common_version(rows["version"]),
        last_good=rows["last_good"].max(),
        last_good_version=_most_common_version(rows["last_good_version"]),
        members=tuple(event.subject for event in events),
        member_baselines=tuple(event.baseline for event in events),
        family=rows["family"][0] if rows["family"].n_unique() == 1 else None,
    )
    return [device_event]
