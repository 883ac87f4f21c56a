"""Takes one device and method through its ticks in order, and notes what happens."""

import numpy as np

from tilewright.warehouse.regressions import device, slowdowns
from tilewright.warehouse.regressions.baselines import (
    MIN_EFFECT,
    Baselines,
    Ints,
    SeriesPoints,
    TickWindows,
    estimate_baselines,
    row_quantile,
)
from tilewright.warehouse.regressions.events import EventLog, EventState, SeriesEvent

_LONGEST_WAIT = 8  # points that a suspect keeps out of its baseline
_FASTER_POINTS = 4  # in a row, to become the baseline


def detect_slowdowns(points: SeriesPoints, ledger: EventLog) -> None:
    for windows in points.windows():
        _judge_tick(windows, ledger)


def _judge_tick(windows: TickWindows, ledger: EventLog) -> None:
    tick = windows.tick
    starts, shift = device.follow(windows, ledger)
    ends = np.full(len(starts), shift.onset if shift else tick)
    waiting: dict[int, SeriesEvent] = {}
    followed: list[tuple[int, SeriesEvent]] = []
    for subject in ledger.by_subject.keys() & windows.index.keys():
        series = windows.index[subject]
        for event in ledger.of(subject):
            if event.state is EventState.WAITING:
                waiting[series] = event
                end = max(event.onset, windows.earlier_ticks[series, -_LONGEST_WAIT])
                ends[series] = min(ends[series], end)
            elif event.is_followed:
                followed.append((series, event))
                if windows.now[series] - event.baseline >= event.bar:
                    starts[series] = max(starts[series], event.onset)
                    continue
            starts[series] = max(starts[series], event.level_start)

    baselines = estimate_baselines(windows, starts, ends)
    for series, event in followed:
        excess = float(windows.now[series]) - event.baseline
        ledger.note(event.after(tick, excess, baselines.is_spiky))
    if not shift:
        voters = (baselines.count > 0) & ~windows.points.muted[windows.rows]
        voters[list(waiting)] = False  # a day may time nothing but suspects
        shift = device.common_shift(windows, baselines, voters)
        if shift and shift.state is not EventState.CLEARED:
            ledger.note(shift)
    _judge_series(windows, baselines, ledger, starts, waiting, shift)
    _note_faster(windows, baselines, ledger)


def _judge_series(
    windows: TickWindows,
    baselines: Baselines,
    ledger: EventLog,
    starts: Ints,
    waiting: dict[int, SeriesEvent],
    shift: SeriesEvent | None,
) -> None:
    is_slow = windows.now - baselines.level >= MIN_EFFECT + (shift.size if shift else 0)
    for series in {*np.flatnonzero(is_slow).tolist(), *waiting}:
        event, suspect = None, waiting.get(series)
        if is_slow[series]:
            event = slowdowns._check_slow_series(
                windows, baselines, series, int(starts[series]), shift
            )
        if event and suspect:
            ledger.note(event.at(windows.tick, raised=suspect.raised, row_id=suspect.row_id))
        elif event:
            ledger.note(event)
        elif suspect:
            ledger.note(suspect.at(windows.tick, state=EventState.CLEARED))


def _note_faster(windows: TickWindows, baselines: Baselines, ledger: EventLog) -> None:
    """A gain becomes the baseline, so that losing it again is found."""
    points, back = windows.points, _FASTER_POINTS - 1
    slowest = np.c_[baselines.residuals[:, -back:], windows.now - baselines.level].max(axis=1)
    gained = np.flatnonzero(slowest < -MIN_EFFECT / 2)
    gained = gained[slowest[gained] < row_quantile(baselines.residuals[gained, :-back], 0.2)]
    for row in windows.rows[gained].tolist():
        kind = "problem" if points.is_problem[row] else "instance"
        identity = kind, int(points.subject[row]), points.method, windows.tick
        onset = int(points.tick[row - back])
        ledger.note(
            SeriesEvent(*identity, windows.tick, EventState.FASTER, onset, points.row_ids[row])
        )
