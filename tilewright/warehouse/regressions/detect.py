"""Detects slowdowns, recoveries and lasting speed-ups in the series of one device and method."""

import math
import statistics
from itertools import pairwise, takewhile

import numpy as np

from tilewright.warehouse.regressions.baselines import (
    MIN_EFFECT,
    Baselines,
    SeriesPoints,
    TickWindows,
    estimate_baselines,
    row_quantile,
)
from tilewright.warehouse.regressions.device import find_common_slowdown, update_device_events
from tilewright.warehouse.regressions.events import EventLog, EventState, SeriesEvent

_MAX_SUSPECT_POINTS = 8  # that a suspect keeps out of its baseline
_FASTER_POINTS = 4  # so many fast points in a row become the baseline
_SUSPECT_STANDARD_ERRORS = 3.5
# Two slow points agree if they differ by less than this many times the noise, or by the minimum.
_TOLERANCE, _MIN_TOLERANCE = 3 * math.sqrt(2), 0.01
_LASTING_POINTS = 4  # so many slow points in a row are not spikes, even if they disagree


def detect_slowdowns(points: SeriesPoints, events: EventLog) -> None:
    """Go through the new points in order, and record in `events` what they show."""
    for windows in points.windows():
        _check_tick(windows, events)


def _check_tick(windows: TickWindows, events: EventLog) -> None:
    tick = windows.tick
    starts, device_event = update_device_events(windows, events)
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
        events.record(event.with_point(tick, excess, baselines.is_spiky))
    if not device_event:
        eligible = (baselines.count > 0) & ~windows.points.muted[windows.rows]
        eligible[list(suspects)] = False  # a day may time nothing but suspects
        device_event = find_common_slowdown(windows, baselines, eligible)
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
    agree = any(high - low <= tolerance for low, high in pairwise(sorted(sizes)))
    is_confirmed = (
        timings >= 2
        and statistics.median_low(sizes) >= min_effect
        and size > baselines.critical_value(series) * baselines.standard_error(series, timings)
        and (
            agree or points.repeated[row] or len(sizes) >= _LASTING_POINTS or not baselines.is_spiky
        )
        and (baselines.count[series] > 1 or (before != version and not baselines.has_dips))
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
