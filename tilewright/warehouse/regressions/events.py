"""Defines events: slowdowns, speed-ups and failures. They are all the state that the check has."""

import datetime as dt
import statistics
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

WHOLE_DEVICE = 0  # the subject of an event that concerns most series of a device

# A tick orders a series' points: its day in microseconds since 1970, plus one for each version
# that was timed earlier on that day.
_TICKS_PER_DAY = 86_400_000_000
_MAX_SIZES = 5
_GOOD_POINTS_TO_CLOSE = 2


def first_tick(day: dt.date) -> int:
    return (day - dt.date(1970, 1, 1)).days * _TICKS_PER_DAY


class EventState(StrEnum):
    WAITING = "waiting"  # a suspect, which the next point confirms or clears
    CLEARED = "cleared"  # it was only a spike
    OPEN = "open"
    RECOVERED = "recovered"
    FASTER = "faster"  # never shown: it only starts a new baseline


@dataclass(frozen=True)
class SeriesEvent:
    """An event as it stood at one tick: a row of `series_events`.

    Times are logarithms of microseconds, so a size of 0.1 is about 10% slower. `kind`, `subject`,
    `method` and `raised` identify the event.
    """

    kind: str  # instance, problem, device or failure
    subject: int  # the series, or WHOLE_DEVICE
    method: str | None
    raised: int  # the tick at which it was first noticed
    as_of: int  # the tick of its latest change
    state: EventState
    onset: int  # the tick of its first bad point
    row_id: str  # a measurement of the series, from which the views describe it
    version: str | None = None
    last_good: int | None = None  # a tick
    last_good_version: str | None = None
    baseline: float = 0.0
    sizes: tuple[float, ...] = ()  # the excess of its first few points over the baseline
    bar: float = 0.0  # a point is good again if it exceeds the baseline by less than this
    good_points: int = 0  # consecutive ones, up to now
    recovered: int | None = None  # a tick
    muted: bool = False  # not shown, because another series reports the same slowdown
    gradual: bool = False  # found as drift from the anchor, not as a step
    # For a whole device only: its series with their baselines, and how unevenly they slowed.
    members: tuple[int, ...] = ()
    member_baselines: tuple[float, ...] = ()
    spread: float = 0.0
    family: str | None = None

    @property
    def size(self) -> float:
        return statistics.median(self.sizes)

    @property
    def is_tracked(self) -> bool:
        """Return whether the event was confirmed, and a new point can still change it."""
        return self.state is EventState.OPEN or 0 < self.good_points < _GOOD_POINTS_TO_CLOSE

    @property
    def baseline_start(self) -> int:
        """Return the first tick that may count towards the series' baseline."""
        if self.state in (EventState.WAITING, EventState.CLEARED):
            return 0
        return self.recovered or self.onset

    def with_point(self, tick: int, excess: float, may_be_spikes: bool = False) -> "SeriesEvent":
        """Return a tracked event after its next point.

        One good point ends the event, but a slow one right after reopens it. Two close it for good.
        """
        if excess >= self.bar:
            sizes = (*self.sizes, excess) if len(self.sizes) < _MAX_SIZES else self.sizes
            if self.state is EventState.OPEN and sizes == self.sizes:
                return self
            return self.at(tick, state=EventState.OPEN, sizes=sizes, good_points=0, recovered=None)
        if self.good_points:
            return self.at(tick, good_points=self.good_points + 1)
        was_spikes = may_be_spikes and len(self.sizes) <= 2
        state = EventState.CLEARED if was_spikes else EventState.RECOVERED
        return self.at(tick, state=state, good_points=1, recovered=tick)

    def at(self, tick: int, **changes: Any) -> "SeriesEvent":
        """Return the event with some fields changed as of `tick`."""
        return replace(self, as_of=tick, **changes)


class EventLog:
    """Holds the events that still matter, by series, and collects every change to them."""

    def __init__(self, events: list[SeriesEvent]) -> None:
        self.changes: dict[tuple[int, int, int], SeriesEvent] = {}
        self.by_subject: dict[int, dict[int, SeriesEvent]] = {}
        for event in events:
            self.by_subject.setdefault(event.subject, {})[event.raised] = event

    def events_of(self, subject: int) -> list[SeriesEvent]:
        return list(self.by_subject.get(subject, {}).values())

    def record(self, event: SeriesEvent) -> None:
        """Add an event or replace its earlier state. A spike that is over is then forgotten."""
        events = self.by_subject.setdefault(event.subject, {})
        if events.get(event.raised) is not event:
            events[event.raised] = self.changes[event.subject, event.raised, event.as_of] = event
        if event.state is EventState.CLEARED and not event.is_tracked:
            del events[event.raised]
        if not events:
            del self.by_subject[event.subject]
