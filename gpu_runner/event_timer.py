"""Times launches on a GPU by the device's own clock, whichever library queues them."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from tilewright.gpu_runner.kernel import CannotRun

_CALIBRATION_POLLS = 512


class DeviceEvents(Protocol):
    """The events of the stream that the launches are queued on."""

    def event(self) -> Any: ...
    def record(self, event: Any) -> None: ...
    def is_complete(self, event: Any) -> bool: ...
    def elapsed_us(self, start: Any, stop: Any) -> float:
        """Wait for `stop`, then return the time between the two events."""


class Span(NamedTuple):
    """Launches that run back to back between two events. `before` queues untimed work first."""

    launches: Sequence[Callable[[], object]]
    before: Callable[[], object] = lambda: None


class NotQueuedAhead(CannotRun):
    """The launches wait for the device, so the host's time cannot be kept out of theirs."""


class EventTimer:
    """Times launches between device events, excluding the host's overhead.

    `spin(polls)` queues a kernel that holds the stream until the host has queued every launch and
    set the int32 at `flag_address`. Its wait is bounded, because a library may itself wait for the
    device in a launch: each attempt allows the next of `queueing_limits_us` for each launch. While
    the device runs, `while_waiting` is called until it returns False for having no more work.

    Queueing several samples at once would be faster, but adds 2% to the time of a short kernel.
    """

    def __init__(
        self,
        events: DeviceEvents,
        flag_address: int,
        spin: Callable[[int], object],
        queueing_limits_us: Sequence[float],
        while_waiting: Callable[[], bool] = lambda: False,
    ) -> None:
        self._events, self._spin, self._while_waiting = events, spin, while_waiting
        self._queueing_limits_us = queueing_limits_us
        self._pairs = [(events.event(), events.event())]
        self._flag = ctypes.c_int32.from_address(flag_address)
        self._polls_per_us = max(self._poll_rate() for _ in range(5))

    def time(self, next_spans: Callable[[], Sequence[Span]]) -> float:
        """Return the mean microseconds of a launch. Each attempt calls `next_spans` again."""
        for limit_us in self._queueing_limits_us:
            spans = next_spans()
            count = sum(len(span.launches) for span in spans)
            self._hold_stream(math.ceil(self._polls_per_us * limit_us * (2 + count)))
            try:
                self._queue(spans)
                # If the first event has already passed, the device may have waited for the host.
                host_was_ahead = not self._events.is_complete(self._pairs[0][0])
            finally:
                self._flag.value = 1
            has_work = count > 1  # a checked launch is often over before one call would be
            while has_work and not self._events.is_complete(self._pairs[len(spans) - 1][1]):
                has_work = self._while_waiting()
            time_us = self._mean_us(spans)
            if host_was_ahead:
                return time_us
        raise NotQueuedAhead(
            "its launches cannot be queued ahead of the device, so it cannot be timed"
        )

    def time_with_host(self, spans: Sequence[Span]) -> float:
        """Return the mean microseconds of a launch, with any time that the device waits in it."""
        self._queue(spans)
        return self._mean_us(spans)

    def _queue(self, spans: Sequence[Span]) -> None:
        while len(self._pairs) < len(spans):
            self._pairs.append((self._events.event(), self._events.event()))
        for span, (start, stop) in zip(spans, self._pairs, strict=False):
            span.before()
            self._events.record(start)
            for launch in span.launches:
                launch()
            self._events.record(stop)

    def _mean_us(self, spans: Sequence[Span]) -> float:
        total_us = sum(self._events.elapsed_us(*pair) for pair in self._pairs[: len(spans)])
        return total_us / sum(len(span.launches) for span in spans)

    def _hold_stream(self, polls: int) -> None:
        self._flag.value = 0
        self._spin(polls)

    def _poll_rate(self) -> float:
        holding = Span([lambda: self._hold_stream(_CALIBRATION_POLLS)])
        return _CALIBRATION_POLLS / self.time_with_host([holding])
