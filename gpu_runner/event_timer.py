"""Times launches on a GPU by the device's own clock, whichever library queues them."""

import ctypes
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from tilewright.gpu_runner.kernel import CannotRun, Pending

_CALIBRATION_POLLS = 512


class DeviceEvents(Protocol):
    """The events of the stream that the launches are queued on."""

    def event(self) -> Any: ...
    def record(self, event: Any) -> None: ...
    def is_complete(self, event: Any) -> bool: ...
    def elapsed_us(self, start: Any, stop: Any) -> float:
        """Wait for `stop`, then return the time between the two events."""


class Span(NamedTuple):
    """Launches that run back to back between two events, and untimed work around them."""

    launches: Sequence[Callable[[], object]]
    before: Callable[[], object] = lambda: None
    after: Callable[[], object] = lambda: None


class NotQueuedAhead(CannotRun):
    """The launches wait for the device, so the host's time cannot be kept out of theirs."""


class EventTimer:
    """Times launches between device events, excluding the host's overhead.

    `spin(flag, polls)` queues a kernel that holds the stream until the host has queued every launch
    and set the int32 at the address `flag`. Its wait is bounded, because a library may itself wait
    for the device in a launch: each attempt allows the next of `queueing_limits_us` for each
    launch. Samples take `flags` in turn, so there should be one for each that is queued at a time.
    """

    def __init__(
        self,
        events: DeviceEvents,
        flags: Sequence[int],
        spin: Callable[[int, int], object],
        queueing_limits_us: Sequence[float],
    ) -> None:
        self._events, self._spin, self._queueing_limits_us = events, spin, queueing_limits_us
        self._flags = itertools.cycle([ctypes.c_int32.from_address(flag) for flag in flags])
        self._idle_pairs: list[tuple[Any, Any]] = []
        self._polls_per_us = max(self._poll_rate() for _ in range(5))

    def queue(self, next_spans: Callable[[], Sequence[Span]]) -> Pending[float]:
        """Queue a sample, whose result is the mean microseconds of a launch.

        Each attempt calls `next_spans` again.
        """
        for limit_us in self._queueing_limits_us:
            spans = next_spans()
            count = sum(len(span.launches) for span in spans)
            flag = self._hold_stream(math.ceil(self._polls_per_us * limit_us * (2 + count)))
            try:
                pairs = self._queue_spans(spans)
                # If the first event has already passed, the device may have waited for the host.
                host_was_ahead = not self._events.is_complete(pairs[0][0])
            finally:
                flag.value = 1
            if host_was_ahead:
                return partial(self._mean_us, pairs, count)
            self._mean_us(pairs, count)  # waits for the discarded attempt, and frees its events
        raise NotQueuedAhead(
            "its launches cannot be queued ahead of the device, so it cannot be timed"
        )

    def time_with_host(self, spans: Sequence[Span]) -> float:
        """Return the mean microseconds of a launch, with any time that the device waits in it."""
        return self._mean_us(self._queue_spans(spans), sum(len(span.launches) for span in spans))

    def _queue_spans(self, spans: Sequence[Span]) -> list[tuple[Any, Any]]:
        """Queue each span between a pair of events, and return the pairs."""
        events, idle = self._events, self._idle_pairs
        pairs = [idle.pop() if idle else (events.event(), events.event()) for _ in spans]
        for span, (start, stop) in zip(spans, pairs, strict=True):
            span.before()
            events.record(start)
            for launch in span.launches:
                launch()
            events.record(stop)
            span.after()
        return pairs

    def _mean_us(self, pairs: list[tuple[Any, Any]], launches: int) -> float:
        total_us = sum(self._events.elapsed_us(*pair) for pair in pairs)
        self._idle_pairs += pairs
        return total_us / launches

    def _hold_stream(self, polls: int) -> ctypes.c_int32:
        flag = next(self._flags)
        flag.value = 0
        self._spin(ctypes.addressof(flag), polls)
        return flag

    def _poll_rate(self) -> float:
        holding = Span([lambda: self._hold_stream(_CALIBRATION_POLLS)])
        return _CALIBRATION_POLLS / self.time_with_host([holding])
