"""An event: something that happened to a series. Events are all that the check remembers."""

import datetime as dt
import statistics
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

# A tick orders a series' points: its day in microseconds since 1970, plus one for each version
# that was timed earlier on that day.
_TICKS_A_DAY = 86_400_000_000
_SIZES_KEPT = 5
_GOOD_POINTS_TO_CLOSE = 2


def first_tick(day: dt.date) -> int:
    return (day - dt.date(1970, 1, 1)).days * _TICKS_A_DAY


class EventState(StrEnum):
    WAITING = "waiting"  # a suspect
    CLEARED = "cleared"  # it was a spike
    OPEN = "open"
    RECOVERED = "recovered"
    FASTER = "faster"  # never shown: it only starts a new baseline


@dataclass(frozen=True)
class SeriesEvent:
    """Times are logarithms of microseconds, so a size of 0.1 is about 10% slower."""

    kind: str  # instance, problem, device or failure
    subject: int  # the series; 0 is the whole device
    method: str | None
    raised: int  # with the three above, its identity
    as_of: int
    state: EventState
    onset: int
    row_id: str  # a measurement of the series, which says what it is
    version: str | None = None
    last_good: int | None = None
    last_good_version: str | None = None
    baseline: float = 0.0
    sizes: tuple[float, ...] = ()  # of its first few points
    bar: float = 0.0  # a point is good again if it exceeds the baseline by less
    good_points: int = 0  # in a row, up to now
    recovered: int | None = None
    muted: bool = False  # another series tells the same story
    # Of a whole device only: its series with their baselines, and how unevenly they slowed.
    members: tuple[int, ...] = ()
    member_baselines: tuple[float, ...] = ()
    spread: float = 0.0
    family: str | None = None

    @property
    def size(self) -> float:
        return statistics.median(self.sizes)

    @property
    def is_followed(self) -> bool:
        """Whether it was confirmed, and a new point can still change it."""
        return self.state is EventState.OPEN or 0 < self.good_points < _GOOD_POINTS_TO_CLOSE

    @property
    def level_start(self) -> int:
        """The first tick that may count towards the series' baseline."""
        if self.state in (EventState.WAITING, EventState.CLEARED):
            return 0
        return self.recovered or self.onset

    def after(self, tick: int, excess: float, may_be_spikes: bool = False) -> "SeriesEvent":
        """A followed event, given its next point. One good point ends it; two, for good."""
        if excess >= self.bar:
            sizes = (*self.sizes, excess) if len(self.sizes) < _SIZES_KEPT else self.sizes
            if self.state is EventState.OPEN and sizes == self.sizes:
                return self
            return self.at(tick, state=EventState.OPEN, sizes=sizes, good_points=0, recovered=None)
        if self.good_points:
            return self.at(tick, good_points=self.good_points + 1)
        state = (
            EventState.CLEARED if may_be_spikes and len(self.sizes) <= 2 else EventState.RECOVERED
        )
        return self.at(tick, state=state, good_points=1, recovered=tick)

    def at(self, tick: int, **changes: Any) -> "SeriesEvent":
        return replace(self, as_of=tick, **changes)


class EventLog:
    """The events that still matter, by series, and every change to them."""

    def __init__(self, events: list[SeriesEvent]) -> None:
        self.changes: dict[tuple[int, int, int], SeriesEvent] = {}
        self.by_subject: dict[int, dict[int, SeriesEvent]] = {}
        for event in events:
            self.by_subject.setdefault(event.subject, {})[event.raised] = event

    def of(self, subject: int) -> list[SeriesEvent]:
        return list(self.by_subject.get(subject, {}).values())

    def note(self, event: SeriesEvent) -> None:
        events = self.by_subject.setdefault(event.subject, {})
        if events.get(event.raised) is not event:
            events[event.raised] = self.changes[event.subject, event.raised, event.as_of] = event
        if event.state is EventState.CLEARED and not event.is_followed:
            del events[event.raised]
        if not events:
            del self.by_subject[event.subject]
